"""Adapters that run many galleries over the same samples, computing each embedding once."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from rgdm.evaluation.metric_models.dlib_models import DlibModels
from rgdm.evaluation.people import Sample, build_gallery
from rgdm.pipelines.recognition import Match, Recognizer
from rgdm.pipelines.recognition_query import Query
from rgdm.preprocessing.types import Array, Image, Points
from rgdm.recognition.methods import EMBEDDING_METHOD
from rgdm.recognition.types import Embedder
from rgdm.registry import Registry


class CachingEmbedder:
    """Memoizes an `Embedder` by the identity of each image array."""

    def __init__(self, embedder: Embedder) -> None:
        self.requires_all_landmarks = embedder.requires_all_landmarks
        self.get_threshold = embedder.get_threshold
        self._embedder = embedder
        self._cache: dict[int, tuple[Image, Array]] = {}  # holds each image, to keep its id unique

    def embed_faces(self, images: Sequence[Image], landmarks: Sequence[Points]) -> Array:
        for image, points in zip(images, landmarks, strict=True):
            if id(image) not in self._cache:
                self._cache[id(image)] = image, self._embedder.embed_faces([image], [points])[0]
        return np.array([self._cache[id(image)][1] for image in images])


class RecognizerMatcher:
    """Answers through `Recognizer`, so that the results are those that a user gets."""

    def __init__(
        self, registry: Registry, ignore_occlusions: bool = True, remove_glasses_first: bool = False
    ) -> None:
        self._create_recognizer = partial(
            Recognizer,
            ignore_occlusions=ignore_occlusions,
            remove_glasses_first=remove_glasses_first,
            registry=registry,
        )
        self._embedder = CachingEmbedder(registry.get_embedder())
        self._queries: dict[Sample, Query] = {}
        self._enrolled: Sequence[Sample] | None = None

    def match(
        self, enrolled: Sequence[Sample], queries: Sequence[Sample], method: str = EMBEDDING_METHOD
    ) -> list[Match]:
        if enrolled != self._enrolled:
            self._enrolled = enrolled
            self._recognizer = self._create_recognizer(build_gallery(enrolled))
            self._recognizer.embedder = self._embedder
        for sample in queries:
            if sample.face and sample not in self._queries:
                self._queries[sample] = self._recognizer.create_query(sample.image, sample.face)
        return [
            self._recognizer.match_query(self._queries[sample], method)
            if sample.face
            else Match(None, [], method)
            for sample in queries
        ]


class DlibMatcher:
    """The independent baseline: the nearest enrolled photo by dlib's embedder."""

    def __init__(self) -> None:
        dlib = DlibModels()
        self._embed = cache(lambda sample: dlib.embed_face(sample.image, sample.face.landmarks))

    def find_nearest(
        self, enrolled: Sequence[Sample], queries: Sequence[Sample]
    ) -> tuple[list[str | None], Array]:
        """Return each query's nearest person and distance: None and infinity without a face."""
        gallery = np.array([self._embed(sample) for sample in enrolled])
        people: list[str | None] = [None] * len(queries)
        distances = np.full(len(queries), np.inf)
        for index, sample in enumerate(queries):
            if sample.face:
                row = np.linalg.norm(gallery - self._embed(sample), axis=1)
                people[index], distances[index] = enrolled[row.argmin()].person, row.min()
        return people, distances
