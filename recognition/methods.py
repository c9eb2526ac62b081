"""The recognition methods by name."""

from pkgutil import resolve_name
from typing import cast

from rgdm.recognition.types import PixelMethod

EMBEDDING_METHOD = "embedding"
# Resolved on use, so that only the classifiers pay for importing scikit-learn.
PIXEL_METHODS = {
    "lrc": "rgdm.recognition.regression:LeastSquares",
    "lts": "rgdm.recognition.regression:TrimmedSquares",
    "lts-ga": "rgdm.recognition.regression:GeneticTrimmedSquares",
    "dct-gmm-mlp": "rgdm.recognition.classifiers:DctGmmMlp",
    "dct-gmm-cnn": "rgdm.recognition.classifiers:DctGmmCnn",
    "cnn": "rgdm.recognition.classifiers:PixelCnn",
}
METHOD_NAMES = (EMBEDDING_METHOD, *PIXEL_METHODS)


def get_default_method(aligned: bool) -> str:
    """Return the default for pre-aligned crops if `aligned`, else for detected faces."""
    return "lts" if aligned else EMBEDDING_METHOD


def create_pixel_method(name: str) -> PixelMethod:
    """Return an unfitted instance of one of `PIXEL_METHODS`."""
    return cast(PixelMethod, resolve_name(PIXEL_METHODS[name])())
