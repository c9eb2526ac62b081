"""The intermediate results behind a match, as captioned images."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from rgdm.pipelines.recognition import Match, Recognizer
from rgdm.pipelines.recognition_query import Query
from rgdm.preprocessing.types import Array, Image
from rgdm.recognition.classifiers import Classifier, DctGmmCnn, DctGmmMlp
from rgdm.recognition.dct_gmm import compute_dct_block
from rgdm.recognition.methods import EMBEDDING_METHOD
from rgdm.recognition.regression import LeastSquares
from rgdm.utils.visualization import gray_to_rgb, overlay_mask

HIGHLIGHT_COLOR = (255, 40, 40)
SENSITIVITY_GRID_SIZE = 5


@dataclass(frozen=True)
class Panel:
    image: Image
    title: str
    captions: Sequence[str] = ()
    curve: Array | None = None  # the genetic search's best criterion by generation


def explain_match(recognizer: Recognizer, query: Query, match: Match) -> list[Panel]:
    """Return the panels for `match` from `recognizer.match_query`. The first shows `query`."""
    label = recognizer.names.index(match.ranking[0][0])
    if match.method == EMBEDDING_METHOD:
        image, statistic = query.head_crop[0], "similarity"
        panels = _explain_embedding(recognizer, query, label)
    else:
        image, statistic = gray_to_rgb(query.gray_crop), "margin"
        method = recognizer.pixel_methods[match.method]
        if isinstance(method, LeastSquares):
            panels = _explain_regression(method, query, label, recognizer.names[label])
        else:
            assert isinstance(method, Classifier)
            panels = _explain_classifier(method, query)
    decision = f"{statistic} {match.evidence:.2f}; a name needs {match.threshold:.2f}"
    return [Panel(image, "Query, as compared", [decision]), *panels]


def _explain_embedding(recognizer: Recognizer, query: Query, label: int) -> list[Panel]:
    """Show the most similar enrolled image, and the occlusion sensitivity of the similarity."""
    name, embedding = recognizer.names[label], recognizer.embed_query(query)
    similarities = np.asarray(recognizer.embeddings)[recognizer.labels == label] @ embedding
    head, landmarks = query.head_crop
    cell_size = len(head) // SENSITIVITY_GRID_SIZE
    occluded_heads = [head.copy() for _ in range(SENSITIVITY_GRID_SIZE**2)]
    corners = product(range(0, len(head), cell_size), repeat=2)
    for occluded, (top, left) in zip(occluded_heads, corners, strict=True):
        cell = occluded[top : top + cell_size, left : left + cell_size]
        cell[:] = cell.mean(axis=(0, 1))
    embeddings = recognizer.embedder.embed_faces(occluded_heads, [landmarks] * len(occluded_heads))
    drops = ((embedding - embeddings) @ recognizer.centroids[label]).clip(0)
    heatmap = cv2.resize(drops.reshape(SENSITIVITY_GRID_SIZE, -1), head.shape[1::-1])
    opacity = 0.7 * heatmap[..., None] / max(float(drops.max()), 1e-6)
    return [
        Panel(
            recognizer.gallery.people[name][similarities.argmax()],
            "Most similar photo",
            [f"of {name}", f"similarity {similarities.max():.2f}"],
        ),
        Panel(
            (head + opacity * np.subtract(HIGHLIGHT_COLOR, head)).astype(np.uint8),
            "What the match rests on",
            [f"covering a red area lowers the similarity by up to {drops.max():.2f}"],
        ),
    ]


def _explain_regression(method: LeastSquares, query: Query, label: int, name: str) -> list[Panel]:
    fit = method.fit_query(query.gray_crop, label, query.valid_mask)
    captions, curve = [f"{fit.outlier_mask.mean():.0%} left out"], None
    if fit.convergence.size:
        curve = fit.convergence
        captions.append(f"GA criterion by generation: {curve[0]:.2g} to {curve[-1]:.2g}")
    outliers = overlay_mask(gray_to_rgb(query.gray_crop), fit.outlier_mask, HIGHLIGHT_COLOR, 0.7)
    return [
        Panel(gray_to_rgb(fit.reconstruction), "Reconstruction", [f"from the photos of {name}"]),
        Panel(outliers, "Trimmed pixels", captions, curve),
    ]


def _explain_classifier(method: Classifier, query: Query) -> list[Panel]:
    image = method.preprocess_query(query.gray_crop, query.valid_mask)
    if not isinstance(method, DctGmmCnn | DctGmmMlp):
        return [Panel(_scale_to_rgb(image[0, 0].numpy()), "Network input", ["32 × 32 pixels"])]
    magnitudes = np.log1p(20 * compute_dct_block(image)[0, 0].abs().numpy())
    reconstruction = method.reconstruct(image)
    return [
        Panel(_scale_to_rgb(magnitudes), "DCT block", ["8 × 8 coefficients, log magnitude"]),
        Panel(
            _scale_to_rgb(reconstruction[0, 0].numpy()), "Low-pass face", ["the mixture's input"]
        ),
        *(
            Panel(_scale_to_rgb(responsibilities.numpy()), f"Mixture map {number}")
            for number, responsibilities in enumerate(
                method.mixture.compute_maps(reconstruction)[0], start=1
            )
        ),
    ]


def _scale_to_rgb(values: Array) -> Image:
    return gray_to_rgb(cv2.convertScaleAbs(values, alpha=255 / max(float(values.max()), 1e-6)))
