"""Metrics and the papers' tables, on dev data. Inference never imports this package."""
