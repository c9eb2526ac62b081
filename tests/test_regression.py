"""Fixed-seed results of the public API on the bundled examples.

After a deliberate change of weights or pipeline, inspect the new results, then record them with
`python tests/test_regression.py [CASE...]`.
"""

import json
import sys
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest

import rgdm

EXAMPLES = Path(__file__).parents[1] / "rgdm" / "ui" / "examples"
SNAPSHOTS = Path(__file__).parent / "snapshots"
# Area averaging absorbs the rounding differences between processors and thread counts.
DOWNSAMPLING_FACTOR = 4
# Rounding can also flip a thresholded mask pixel, so the bound is on a quantile, not the maximum.
ERROR_QUANTILE, MAX_QUANTILE_ERROR, MAX_MEAN_ERROR = 0.995, 3, 0.25


def run_remove(name, **options):
    result = rgdm.remove_glasses(EXAMPLES / name, **options)
    faces = [[*face["box"], *np.ravel(face["eyes"])] for face in result.as_json()["faces"]]
    record = {
        "status": result.status,
        "eyes_invented": [face.eyes_invented for face in result.faces],
        "points_hectopixels": (np.ravel(faces) / 100).tolist(),
        "mask_fraction": result.mask.mean(),
    }
    return record, result.image[:320]


def run_ablate():
    result = rgdm.ablate(EXAMPLES / "hopper.jpg", seed=2)
    arms = result.without_landmarks, result.with_landmarks
    return {"drift": [arm.drift for arm in arms]}, np.hstack([arm.image for arm in arms])


def run_segment():
    result = rgdm.segment(EXAMPLES / "hopper-mask.jpg")
    fractions = [np.mean(result.labels == label) for label in range(3)]
    return {"status": result.status, "fractions": fractions}, result.labels * np.uint8(24)


def run_preprocess():
    results = rgdm.preprocess(EXAMPLES / "collins.jpg")
    record = {result.method: result.male for result in results}
    return record, np.hstack([result.picture for result in results])


def run_recognize(directory, method):
    for person in ("hopper", "collins"):
        (directory / person).mkdir()
        (directory / person / "1.jpg").write_bytes((EXAMPLES / f"{person}.jpg").read_bytes())
    recognizer, record = rgdm.Recognizer(directory), {}
    for name in ("hopper-noisy.png", "collins-sunglasses.jpg", "collins-mask.jpg"):
        match = recognizer.recognize(EXAMPLES / name, method)
        record[name] = [match.person, *(value for entry in match.ranking for value in entry)]
    return record, None


def get_cases(directory):
    return {
        "remove-clear": partial(run_remove, "hopper.jpg"),
        "remove-dark": partial(run_remove, "collins-sunglasses.jpg", seed=1),
        "remove-paper": partial(
            run_remove, "collins-glasses.jpg", mode="paper", landmarks=False, steps=5, resampling=2
        ),
        "ablate": run_ablate,
        "segment": run_segment,
        "preprocess": run_preprocess,
        "recognize-lts": partial(run_recognize, directory, "lts"),
        "recognize-lts-ga": partial(run_recognize, directory, "lts-ga"),
    }


def downsample(image):
    scale = 1 / DOWNSAMPLING_FACTOR
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


@pytest.mark.parametrize("case", get_cases(None))
def test_result_matches_snapshot(case, tmp_path):
    record, image = get_cases(tmp_path)[case]()
    expected = json.loads((SNAPSHOTS / f"{case}.json").read_text())
    assert record == {key: pytest.approx(value, abs=0.011) for key, value in expected.items()}
    if image is not None:
        error = cv2.absdiff(
            downsample(image), np.asarray(PIL.Image.open(SNAPSHOTS / f"{case}.png"))
        )
        assert np.quantile(error, ERROR_QUANTILE) <= MAX_QUANTILE_ERROR
        assert error.mean() <= MAX_MEAN_ERROR


def record_snapshots(cases):
    from tempfile import TemporaryDirectory

    SNAPSHOTS.mkdir(exist_ok=True)
    for case in cases:
        with TemporaryDirectory() as directory:
            record, image = get_cases(Path(directory))[case]()
        (SNAPSHOTS / f"{case}.json").write_text(json.dumps(record, indent=1) + "\n")
        if image is not None:
            PIL.Image.fromarray(downsample(image)).save(SNAPSHOTS / f"{case}.png")


if __name__ == "__main__":
    record_snapshots(sys.argv[1:] or get_cases(None))
