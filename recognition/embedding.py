"""The `embedding` method: cosine similarity to the mean embedding of each person's images."""

import numpy as np

from rgdm.preprocessing.types import Array


def compute_centroids(embeddings: Array, labels: Array) -> Array:
    """Return the normalized mean of n x d `embeddings` for each label, consecutive from 0."""
    sums = np.zeros((labels.max() + 1, embeddings.shape[1]), np.float32)
    np.add.at(sums, labels, embeddings)
    return normalize_rows(sums)


def compute_mean_impostor_similarity(embeddings: Array, labels: Array) -> float:
    """Return the mean similarity of `embeddings` to other labels' centroids; 0 for one label."""
    centroids = compute_centroids(embeddings, labels)
    other_sums = centroids.sum(axis=0) - centroids[labels]
    return float(np.vecdot(embeddings, other_sums).mean() / max(len(centroids) - 1, 1))


def normalize_rows(vectors: Array) -> Array:
    """Scale n x d `vectors` to unit length. A zero vector stays zero."""
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12))
