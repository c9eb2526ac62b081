"""Inference pipelines: an image in, a result out."""
