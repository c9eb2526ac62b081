"""The interfaces of recognition methods and face embedders."""

from collections.abc import Callable, Sequence
from typing import Protocol, Self

from rgdm.preprocessing.types import Array, GrayImage, Image, Mask, Points

type ProgressCallback = Callable[[float], object]  # receives the completed fraction


class PixelMethod(Protocol):
    """A classifier of equally sized grayscale crops."""

    def fit(self, faces: Array, labels: Array, progress: ProgressCallback | None = None) -> Self:
        """Fit to n x height x width `uint8` faces and n integer labels, consecutive from 0."""

    def compute_scores(self, query: GrayImage, valid_mask: Mask | None = None) -> Array:
        """Return a score in [0, 1] for each label, ignoring pixels outside `valid_mask`."""


class Embedder(Protocol):
    # False if alignment depends only on the eyes' midpoint, the roll and the scale. Those are
    # known for a gallery's head crops, so no detection is needed.
    requires_all_landmarks: bool

    def embed_faces(self, images: Sequence[Image], landmarks: Sequence[Points]) -> Array:
        """Return n x d `float32` unit vectors for n RGB images and their 5 x 2 landmarks."""

    def get_threshold(self, person_count: int, image_count: int) -> float:
        """Return the lowest accepted cosine similarity to a person with `image_count` images."""
