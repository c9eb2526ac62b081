"""Datasets, augmentation, pseudo-labels and synthetic occlusions."""
