"""dlib's 68-point landmark predictor and face embedder, from the `judges` extra."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from rgdm.evaluation.cache import FeatureCache
from rgdm.evaluation.crops import crop_aligned
from rgdm.preprocessing.alignment import get_portrait_template
from rgdm.preprocessing.errors import ModelError
from rgdm.preprocessing.types import Array, Image, Points

FACE_TEMPLATE = get_portrait_template(200)
FACE_BOX = 30, 40, 170, 180  # the box of dlib's own detector, for a face in `FACE_TEMPLATE`
EYE_CONTOURS = slice(36, 48)  # six of the 68 landmarks for each eye


class DlibModels:
    """Methods take an RGB `uint8` image and the 5 x 2 landmarks by which its face is aligned.

    Args:
        cache_directory: where embeddings are kept between runs, if anywhere.
    """

    def __init__(self, cache_directory: Path | None = None) -> None:
        # Located without importing it, as the package needs the removed `pkg_resources`.
        package = find_spec("face_recognition_models")
        if package is None or find_spec("dlib") is None:
            raise ModelError(
                "This evaluation needs dlib. In the checkout, run: pip install -e '.[judges]'"
            )
        import dlib

        directory = Path(str(package.origin)).parent / "models"
        self._predictor = dlib.shape_predictor(
            str(directory / "shape_predictor_68_face_landmarks.dat")
        )
        self._embedder = dlib.face_recognition_model_v1(
            str(directory / "dlib_face_recognition_resnet_model_v1.dat")
        )
        self._box = dlib.rectangle(*FACE_BOX)
        self._embeddings = FeatureCache(
            self._embed_crops, cache_directory / "dlib.safetensors" if cache_directory else None
        )

    def locate_eyes(self, image: Image, landmarks: Points) -> Points:
        """Return the 2 x 2 eye centers in the aligned face, in interocular distances."""
        shape = self._predictor(crop_aligned(image, landmarks, FACE_TEMPLATE), self._box)
        points = np.array([(point.x, point.y) for point in shape.parts()])
        centers = points[EYE_CONTOURS].reshape(2, 6, 2).mean(axis=1)
        return np.asarray(centers / FACE_TEMPLATE.interocular_distance)

    def embed_face(self, image: Image, landmarks: Points) -> Array:
        """Return the face's 128-dimensional embedding, to be compared by Euclidean distance."""
        return np.asarray(self.embed_faces([(image, landmarks)])[0])

    def embed_faces(self, faces: Sequence[tuple[Image, Points]]) -> Array:
        """Return the n x 128 embeddings of n (image, landmarks) pairs."""
        crops = [crop_aligned(image, landmarks, FACE_TEMPLATE) for image, landmarks in faces]
        return self._embeddings.get_features(crops)

    def _embed_crops(self, crops: Sequence[Image]) -> list[Array]:
        return [
            np.array(self._embedder.compute_face_descriptor(crop, self._predictor(crop, self._box)))
            for crop in crops
        ]
