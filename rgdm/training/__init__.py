"""The trainer, losses and one task for each model. Inference never imports this package."""
