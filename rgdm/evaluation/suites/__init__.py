"""Evaluation suites. Each returns metric records."""
