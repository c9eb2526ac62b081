"""One training task for each model."""
