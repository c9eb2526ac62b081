"""Pretrained networks that score results. None of them takes part in training or inference."""
