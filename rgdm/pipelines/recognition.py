"""Identifies the face in an image among the people of a gallery."""

import math
import os
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import batched
from typing import Any

import numpy as np

from rgdm.pipelines.detection import detect_faces
from rgdm.pipelines.enrollment import (
    FACE_TEMPLATE,
    HEAD_LANDMARKS,
    HEAD_TEMPLATE,
    find_largest_face,
    load_gallery,
    report_progress,
)
from rgdm.pipelines.recognition_query import (
    HEAD_TO_FACE,
    Query,
    crop_denoised_head,
    denoise_if_needed,
    sample_gray_crop,
)
from rgdm.pipelines.removal.pipeline import remove_glasses
from rgdm.preprocessing.alignment import compose_transforms, get_resize_transform
from rgdm.preprocessing.errors import InputError, check_choice
from rgdm.preprocessing.faces import Face, get_nearest_face
from rgdm.preprocessing.image_io import ImageSource, read_image
from rgdm.preprocessing.types import Array, GrayImage, Image, Points
from rgdm.recognition import open_set
from rgdm.recognition.embedding import compute_centroids, compute_mean_impostor_similarity
from rgdm.recognition.gallery import Gallery
from rgdm.recognition.methods import (
    EMBEDDING_METHOD,
    METHOD_NAMES,
    create_pixel_method,
    get_default_method,
)
from rgdm.recognition.types import Embedder, PixelMethod, ProgressCallback
from rgdm.registry import Registry, get_default_registry

MAX_GRAY_CROP_PIXELS = 5000
EMBEDDING_BATCH_SIZE = 8


@dataclass(frozen=True)
class Match:
    """The result of one query.

    Attributes:
        person: the best match, or None if it is rejected or the image has no face.
        ranking: every (name, score in [0, 1]), best first. Empty if the image has no face.
        method: the method that ranked.
        evidence: the statistic of the open-set decision: the cosine similarity for `embedding`,
            else the margin of the best match over the next ones.
        threshold: the lowest `evidence` that is accepted.
    """

    person: str | None
    ranking: list[tuple[str, float]]
    method: str
    evidence: float = math.nan
    threshold: float = math.nan

    def as_json(self) -> dict[str, Any]:
        return {
            "person": self.person,
            "ranking": [{"person": name, "score": round(score, 5)} for name, score in self.ranking],
        }


class Recognizer:
    """Identifies the people of one gallery. Each method is fitted on first use.

    Args:
        gallery: a `Gallery`, or a directory or zip for `load_gallery`.
        aligned: for a directory or zip, whether its images and the queries are pre-aligned crops.
        ignore_occlusions: whether the pixel methods exclude the query's pixels under glasses and
            face masks. By default true, except for pre-aligned crops.
        remove_glasses_first: remove glasses from the gallery's images and from the queries.
        registry: the source of the models.
    """

    def __init__(
        self,
        gallery: Gallery | str | os.PathLike[str],
        *,
        aligned: bool = False,
        ignore_occlusions: bool | None = None,
        remove_glasses_first: bool = False,
        registry: Registry | None = None,
    ) -> None:
        self._registry = registry or get_default_registry()
        if not isinstance(gallery, Gallery):
            gallery = load_gallery(gallery, aligned, self._registry)
        if not gallery.people:
            raise InputError("The gallery is empty. Enrol somebody first.")
        self.gallery = gallery
        self.ignore_occlusions = (
            not gallery.aligned if ignore_occlusions is None else ignore_occlusions
        )
        self.remove_glasses_first = remove_glasses_first
        self.names = list(gallery.people)
        self.labels = np.repeat(np.arange(len(self.names)), list(map(len, gallery.people.values())))
        self.pixel_methods: dict[str, PixelMethod] = {}  # those fitted so far
        self.embeddings: Array | None = None  # images x d, once `embedding` is fitted
        self._images = [image for images in gallery.people.values() for image in images]
        self._preprocessed_images: list[Image] | None = None

    @cached_property
    def embedder(self) -> Embedder:
        return self._registry.get_embedder()

    def recognize(self, image: ImageSource, method: str | None = None) -> Match:
        """Identify the largest face. `method` defaults to `embedding`, or to `lts` if aligned."""
        method, query = self._resolve_method(method), self.prepare_query(image)
        return Match(None, [], method) if query is None else self.match_query(query, method)

    def prepare_query(
        self, image: ImageSource, *, noise_fraction: float = 0, block_fraction: float = 0
    ) -> Query | None:
        """Return the largest face as a query, or None if a face is required and none is found.

        `noise_fraction` and `block_fraction`, in [0, 1], corrupt the face for a robustness test.
        """
        rgb = read_image(image).rgb
        face = None if self.gallery.aligned else find_largest_face(rgb, self._registry)
        if face is None and not self.gallery.aligned:
            return None
        return self.create_query(rgb, face, noise_fraction, block_fraction)

    def create_query(
        self, image: Image, face: Face | None, noise_fraction: float = 0, block_fraction: float = 0
    ) -> Query:
        """Return the query for a detected `face`, or with None for a pre-aligned `image`."""
        size, registry = self._gray_crop_size, self._registry
        if face is None:
            transform = get_resize_transform(image.shape[1::-1], size)
        else:
            transform = FACE_TEMPLATE.estimate_transform(face.landmarks)
        image = self._preprocess_image(image)
        return Query(
            image,
            (lambda: face) if face else partial(find_largest_face, image, registry),
            transform,
            size,
            registry.get_segmenter if self.ignore_occlusions else None,
            noise_fraction,
            block_fraction,
        )

    def match_query(self, query: Query, method: str | None = None) -> Match:
        """Rank the gallery's people for `query`, and accept or reject the best."""
        method = self._resolve_method(method)
        self.fit_method(method)
        if method == EMBEDDING_METHOD:
            scores = self.centroids @ self.embed_query(query)
        else:
            scores = self.pixel_methods[method].compute_scores(query.gray_crop, query.valid_mask)
        order = np.argsort(-scores, kind="stable")
        name = self.names[order[0]]
        counts = len(self.names), len(self.gallery.people[name])
        if method == EMBEDDING_METHOD:
            evidence = float(scores[order[0]])
            threshold = open_set.adapt_similarity_threshold(
                self.embedder.get_threshold(*counts), self._impostor_similarity
            )
        else:
            candidates = order[: open_set.CANDIDATE_COUNT]
            distances = open_set.compute_verification_distances(
                self.gray_crops, self.labels, query.gray_crop, candidates, query.valid_mask
            )
            evidence = float(open_set.compute_margin(distances))
            threshold = open_set.get_margin_threshold(self._margin_thresholds, *counts)
        # Without detection, nothing else establishes that the query shows a face.
        if self.gallery.aligned and open_set.is_featureless(query.gray_crop):
            evidence, scores = 0, np.zeros_like(scores)
        ranking = zip(order.tolist(), scores[order].clip(0, 1).tolist(), strict=True)
        return Match(
            name if evidence >= threshold else None,
            [(self.names[label], score) for label, score in ranking],
            method,
            evidence,
            threshold,
        )

    def fit_method(
        self, method: str | None = None, progress: ProgressCallback | None = None
    ) -> None:
        """Embed the gallery, or fit a pixel method to it, unless that is already done."""
        method = self._resolve_method(method)
        images = self._preprocess_gallery(progress if self.remove_glasses_first else None)
        if method == EMBEDDING_METHOD and self.embeddings is None:
            batches = list(batched(images, EMBEDDING_BATCH_SIZE))
            self.embeddings = np.vstack(
                [
                    self.embedder.embed_faces(*zip(*map(self._get_head_crop, batch), strict=True))
                    for batch in report_progress(batches, progress)
                ]
            )
        elif method != EMBEDDING_METHOD and method not in self.pixel_methods:
            self.pixel_methods[method] = create_pixel_method(method).fit(
                self.gray_crops, self.labels, progress
            )

    def embed_query(self, query: Query) -> Array:
        """Return the query's embedding, a `float32` unit vector."""
        head, landmarks = query.head_crop
        head = denoise_if_needed(head) if query.noise_fraction else head
        return np.asarray(self.embedder.embed_faces([head], [landmarks])[0])

    @cached_property
    def centroids(self) -> Array:
        """Each person's normalized mean embedding, people x d."""
        self.fit_method(EMBEDDING_METHOD)
        return compute_centroids(np.asarray(self.embeddings), self.labels)

    @cached_property
    def _gray_crop_size(self) -> tuple[int, int]:
        if not self.gallery.aligned:
            return FACE_TEMPLATE.size
        height, width = np.median([image.shape[:2] for image in self._images], axis=0)
        scale = min(1, math.sqrt(MAX_GRAY_CROP_PIXELS / (height * width)))
        return max(8, round(width * scale)), max(8, round(height * scale))

    @cached_property
    def gray_crops(self) -> Array:
        """The input of the pixel methods, images x height x width `uint8`."""
        return np.stack([self._get_gray_crop(image) for image in self._preprocess_gallery()])

    @cached_property
    def _impostor_similarity(self) -> float:
        similarity = compute_mean_impostor_similarity(np.asarray(self.embeddings), self.labels)
        return max(similarity, open_set.MIN_ALIGNED_IMPOSTOR_SIMILARITY * self.gallery.aligned)

    @cached_property
    def _margin_thresholds(self) -> Array:
        return open_set.get_margin_thresholds(self.gray_crops, self.gallery.aligned)

    def _resolve_method(self, method: str | None) -> str:
        method = method or get_default_method(self.gallery.aligned)
        check_choice("method", method, METHOD_NAMES)
        return method

    def _preprocess_gallery(self, progress: ProgressCallback | None = None) -> list[Image]:
        if self._preprocessed_images is None:
            images = report_progress(self._images, progress)
            self._preprocessed_images = list(map(self._preprocess_image, images))
        return self._preprocessed_images

    def _preprocess_image(self, image: Image) -> Image:
        if not self.remove_glasses_first:
            return image
        return remove_glasses(image, registry=self._registry).image

    def _get_gray_crop(self, image: Image) -> GrayImage:
        size = image.shape[1], image.shape[0]
        if self.gallery.aligned:
            transform = get_resize_transform(size, self._gray_crop_size)
        else:
            to_head = get_resize_transform(size, HEAD_TEMPLATE.size)
            transform = compose_transforms(to_head, HEAD_TO_FACE)
        return sample_gray_crop(image, transform, self._gray_crop_size)

    def _get_head_crop(self, image: Image) -> tuple[Image, Points]:
        if self.gallery.aligned:
            return crop_denoised_head(image, find_largest_face(image, self._registry))
        if self.embedder.requires_all_landmarks and (
            faces := detect_faces(self._registry.get_detector(), image, max_count=None)
        ):
            return image, get_nearest_face(faces, HEAD_LANDMARKS.mean(axis=0)).landmarks
        return image, HEAD_LANDMARKS
