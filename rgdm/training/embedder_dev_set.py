"""The held-out identities on which an embedder is monitored and calibrated during training."""

from collections.abc import Mapping
from itertools import batched
from pathlib import Path

import numpy as np

from rgdm.data.identity_examples import (
    Renderer,
    limit_per_identity,
    load_identity_faces,
    split_dev_faces,
)
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.types import Array, Image
from rgdm.recognition.embedding import normalize_rows
from rgdm.recognition.open_set import fit_impostor_tail
from rgdm.recognition.types import Embedder
from rgdm.utils.visualization import make_grid

MAX_IMAGES_PER_IDENTITY = 10
CALIBRATED_IMAGE_COUNTS = (1, 3, 10)
UNOCCLUDED = "unoccluded"


class EmbedderDevSet:
    """The calibration identities' images: unoccluded, and with each of `renderers` applied."""

    def __init__(self, data_directory: Path, renderers: Mapping[str, Renderer]) -> None:
        calibration_faces, _ = split_dev_faces(load_identity_faces(data_directory, "dev"))
        faces = limit_per_identity(calibration_faces, MAX_IMAGES_PER_IDENTITY)
        _, self.labels, self.counts = np.unique(
            [face.identity for face in faces], return_inverse=True, return_counts=True
        )
        if len(self.counts) < 2:
            raise InputError("The embedder needs at least 4 dev identities for its calibration.")
        self.landmarks, rng = [face.coarse_landmarks for face in faces], np.random.default_rng(0)
        self.images = {UNOCCLUDED: [face.image for face in faces]} | {
            condition: [render(face.image, face.coarse_landmarks, rng) for face in faces]
            for condition, render in renderers.items()
        }

    def embed_images(self, embedder: Embedder, count: int | None = None) -> dict[str, Array]:
        """Return the embeddings of the first `count` images of each condition."""
        return {
            condition: np.vstack(
                [
                    embedder.embed_faces(*zip(*batch, strict=True))
                    for batch in batched(zip(images[:count], self.landmarks, strict=False), 32)
                ]
            )
            for condition, images in self.images.items()
        }

    def compute_rank1_accuracies(self, embeddings: Mapping[str, Array]) -> dict[str, float]:
        """Return the leave-one-out nearest-neighbor accuracy of each condition."""
        has_mate = self.counts[self.labels] >= min(2, int(self.counts.max()))
        return {
            f"dev_rank1_{condition}": float(
                np.mean((self.labels[nearest] == self.labels)[has_mate])
            )
            for condition, nearest in _find_nearest_neighbors(embeddings).items()
        }

    def fit_impostor_tails(self, embeddings: Mapping[str, Array]) -> list[list[float]]:
        """Return the rows for `get_similarity_threshold`, each from its worst condition."""
        rng, rows = np.random.default_rng(0), []
        for image_count in CALIBRATED_IMAGE_COUNTS:
            labels = np.repeat(np.flatnonzero(self.counts >= image_count), 4)
            if not len(labels):
                break
            unoccluded = embeddings[UNOCCLUDED]
            sums = [
                rng.choice(unoccluded[self.labels == label], image_count, replace=False).sum(axis=0)
                for label in labels
            ]
            centroids, is_impostor = normalize_rows(np.array(sums)), self.labels[:, None] != labels
            tails = [
                fit_impostor_tail((queries @ centroids.T)[is_impostor])
                for queries in embeddings.values()
            ]
            mean, deviation = max(tails, key=lambda tail: tail[0] + 3 * tail[1])
            rows.append([image_count, round(mean, 4), round(deviation, 4)])
        return rows

    def render_nearest_neighbors(self, embedder: Embedder) -> Image:
        """Return a grid of queries, each beside its nearest unoccluded image."""
        neighbors = _find_nearest_neighbors(self.embed_images(embedder, 48))
        tiles = [
            image
            for condition, nearest in neighbors.items()
            for index in range(0, len(nearest), 6)
            for image in (self.images[condition][index], self.images[UNOCCLUDED][nearest[index]])
        ]
        return make_grid(tiles, 8)


def _find_nearest_neighbors(embeddings: Mapping[str, Array]) -> dict[str, Array]:
    """Return the index of each query's nearest unoccluded image, other than its own."""
    return {
        condition: (queries @ embeddings[UNOCCLUDED].T - 2 * np.eye(len(queries))).argmax(axis=1)
        for condition, queries in embeddings.items()
    }
