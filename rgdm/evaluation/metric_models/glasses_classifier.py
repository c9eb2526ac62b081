"""A linear probe that tells whether an eye region shows glasses."""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rgdm.data.datasets import FaceRecord
from rgdm.data.selection import require_nonempty
from rgdm.evaluation.cache import FeatureCache
from rgdm.evaluation.crops import crop_eye_region
from rgdm.preprocessing.types import Array, Image

MAX_EXAMPLES_PER_CLASS = 600


class GlassesClassifier:
    """Logistic regression on the features of eye regions, fitted on a sample of `train_faces`.

    Attributes:
        positive_count, negative_count: the faces with and without glasses that it was fitted on.
    """

    def __init__(self, train_faces: Sequence[FaceRecord], extractor: FeatureCache) -> None:
        order = np.random.default_rng(0).permutation(len(train_faces))
        shuffled = [train_faces[index] for index in order.tolist()]
        positives = [face for face in shuffled if face.has_glasses][:MAX_EXAMPLES_PER_CLASS]
        negatives = [face for face in shuffled if not face.has_glasses][:MAX_EXAMPLES_PER_CLASS]
        self.positive_count = len(require_nonempty(positives, "train faces with glasses"))
        self.negative_count = len(require_nonempty(negatives, "train faces without glasses"))
        faces = positives + negatives
        regions = [crop_eye_region(face.image, face.coarse_landmarks) for face in faces]
        self._extractor = extractor
        self._probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        self._probe.fit(extractor.get_features(regions), [face.has_glasses for face in faces])

    def predict(self, eye_regions: Sequence[Image]) -> Array:
        """Return, as booleans, whether each output of `crop_eye_region` shows glasses."""
        return np.asarray(self._probe.predict(self._extractor.get_features(eye_regions)), bool)
