import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rgdm
from rgdm.pipelines.messages import describe_removal
from rgdm.pipelines.removal.pipeline import RemovalPipeline
from rgdm.pipelines.removal.resampling import get_distance_to
from rgdm.pipelines.removal.touch_up import BORDER_WIDTH, crop_strokes
from rgdm.preprocessing.alignment import (
    AlignmentTemplate,
    get_similarity_transform,
    transform_points,
)
from rgdm.preprocessing.faces import Face

TEMPLATE = AlignmentTemplate(144, 64, eye_y=26, interocular_distance=44)
UNIT_LANDMARKS = np.array([[-0.5, 0], [0.5, 0], [0, 0.6], [-0.4, 1], [0.4, 1]])
points = st.tuples(st.floats(-2.5, 2.5), st.floats(-2.5, 2.5))


@pytest.fixture(scope="module")
def analysis(collins):
    return RemovalPipeline.from_registry(None).analyze_faces(collins)


@given(
    st.lists(st.tuples(points, points, st.integers(1, 40)), min_size=1, max_size=3),
    st.floats(20, 110),
    st.floats(-180, 180),
)
def test_crops_cover_every_stroke(strokes, interocular_distance, degrees):
    to_image = get_similarity_transform(np.zeros(2), np.full(2, 450), interocular_distance, degrees)
    face = Face(np.zeros(4), transform_points(UNIT_LANDMARKS, to_image), 1)
    mask = np.zeros((900, 900), np.uint8)
    for *ends, thickness in strokes:
        start, end = transform_points(np.array(ends), to_image).astype(int).tolist()
        cv2.line(mask, start, end, 1, min(thickness, int(interocular_distance / 3)))
    pixels = np.argwhere(mask)[:, ::-1]
    is_covered = np.zeros(len(pixels), bool)
    border = int(BORDER_WIDTH * TEMPLATE.interocular_distance)
    for crop in crop_strokes(mask > 0, [face], TEMPLATE):
        interior = np.pad(crop.edit_mask[border:-border, border:-border], border)
        crop_pixels = np.rint(transform_points(pixels, crop.transform)).astype(int)
        x, y = crop_pixels.clip(0, np.subtract(TEMPLATE.size, 1)).T
        is_covered |= interior[y, x]
    assert is_covered.all()


@pytest.mark.parametrize(
    "offset", [(-0.2, 0.4), (0.3, 1.3), (0, -0.7)], ids=["cheek", "chin", "forehead"]
)
def test_lettering_is_replaced_and_nothing_else_changes(collins, analysis, offset):
    face = analysis[0].face
    x, y = (face.eyes[0] + np.multiply(offset, face.interocular_distance)).astype(int).tolist()
    image = cv2.putText(collins.copy(), "RB", (x, y), cv2.FONT_HERSHEY_PLAIN, 1, (0, 0, 200), 2)
    is_lettering = (image != collins).any(axis=2)
    mask = get_distance_to(is_lettering) <= 2
    result = rgdm.remove_glasses(image, touch_up=mask, analysis=analysis)
    before, after = (cv2.absdiff(x, collins)[is_lettering].mean() for x in (image, result.image))
    assert after < 0.3 * before
    without_lettering = rgdm.remove_glasses(collins, touch_up=mask, analysis=analysis).image
    assert cv2.absdiff(result.image, without_lettering)[is_lettering].mean() < 0.03 * before
    assert result.mask[mask].all()
    assert get_distance_to(mask)[result.mask].max() <= 2
    assert np.array_equal(result.image[~result.mask], image[~result.mask])
    assert not result.needs_review
    assert "regenerated" in describe_removal(result.as_json())


def test_a_regenerated_eye_is_flagged(collins, analysis):
    center = analysis[0].face.eyes[0].astype(int).tolist()
    mask = cv2.circle(np.zeros(collins.shape[:2], np.uint8), center, 24, 1, cv2.FILLED)
    result = rgdm.remove_glasses(collins, touch_up=mask, analysis=analysis)
    assert result.review_reasons == ("generated-eyes",)


@pytest.mark.parametrize(
    ("pixel", "options", "message"),
    [
        (np.s_[:0], {}, "is empty"),
        (np.s_[-1, -1], {}, r"pixel \(919, 919\), which is too far"),
        (np.s_[150, 150], {"mode": "glare"}, "cannot be combined"),
        (np.s_[150, 150], {"mask": np.ones((920, 920))}, "cannot be combined"),
    ],
)
def test_invalid_touch_up_raises_input_error(collins, analysis, pixel, options, message):
    image = np.pad(collins, [(0, 600), (0, 600), (0, 0)])
    mask = np.zeros(image.shape[:2], bool)
    mask[pixel] = True
    with pytest.raises(rgdm.InputError, match=message):
        rgdm.remove_glasses(image, touch_up=mask, analysis=analysis, **options)
