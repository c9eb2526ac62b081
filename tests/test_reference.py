from dataclasses import replace

import cv2
import numpy as np
import pytest

import rgdm
from rgdm.pipelines.removal.pipeline import read_references
from rgdm.pipelines.removal.reference import estimate_yaw, measure_eye_openness, select_reference
from rgdm.preprocessing.faces import FaceKeypoint
from rgdm.preprocessing.image_io import read_image
from rgdm.utils.resources import EXAMPLES_DIRECTORY


@pytest.fixture(scope="module")
def sunglasses():
    return read_image(EXAMPLES_DIRECTORY / "collins-sunglasses.jpg").rgb


@pytest.fixture(scope="module")
def references(collins):
    """The face of `sunglasses`, at another scale, roll and color balance."""
    transform = cv2.getRotationMatrix2D((0, 0), -8, 1.4)
    image = cv2.warpAffine(collins, transform, (480, 520), flags=cv2.INTER_CUBIC)
    return read_references((image * [0.8, 0.85, 0.95]).astype(np.uint8))


def create_eye_mask(shape, face):
    points = np.indices(shape[1::-1]).T[:, :, None]
    return np.linalg.norm(points - face.eyes, axis=3).min(axis=2) < 0.3 * face.interocular_distance


def test_reference_replaces_generated_eyes(sunglasses, collins, references):
    generated = rgdm.remove_glasses(sunglasses)
    result = rgdm.remove_glasses(sunglasses, reference=references)
    [record] = result.as_json()["faces"]
    assert (record["eyes_invented"], record["eyes_from_reference"]) == (False, True)
    assert not generated.faces[0].eyes_from_reference
    assert np.array_equal(result.image[~result.mask], sunglasses[~result.mask])
    eye_mask = create_eye_mask(collins.shape, result.faces[0].face)
    error, generated_error = (
        cv2.absdiff(image, collins)[eye_mask].mean() for image in (result.image, generated.image)
    )
    assert error < 0.8 * generated_error


def test_reference_supplies_detail_at_the_resolution_of_the_image(sunglasses, collins):
    image, reference = (cv2.resize(item, None, fx=3, fy=3) for item in (sunglasses, collins))
    stripes = 8 * np.sin(np.arange(len(reference)) * np.pi / 2)[:, None, None]
    result = rgdm.remove_glasses(image, reference=(reference + stripes).clip(0, 255).astype("u1"))
    x, y = result.faces[0].face.eyes[0].astype(int)
    spectrum = np.abs(np.fft.rfft(result.image[y - 32 : y + 32, x - 20 : x + 20], axis=0))
    profile = spectrum.mean(axis=(1, 2))
    assert profile[14:19].max() > 4 * profile[22:].mean()


def test_selection_prefers_open_eyes_and_equal_yaw(references):
    [reference] = references

    def set_yaw(yaw):
        landmarks = reference.face.landmarks.copy()
        eye_line = landmarks[1] - landmarks[0]
        landmarks[FaceKeypoint.NOSE_TIP] += (yaw - estimate_yaw(reference.face)) * eye_line
        return replace(reference, face=replace(reference.face, landmarks=landmarks))

    frontal, turned = set_yaw(0), set_yaw(0.3)
    assert select_reference([frontal, turned], turned.face) is turned
    mirrored = select_reference([frontal, turned], set_yaw(-0.3).face)
    assert estimate_yaw(mirrored.face) == pytest.approx(-estimate_yaw(turned.face))

    # Horizontal smearing leaves only horizontal edges, as closed eyelids do.
    openness = measure_eye_openness(cv2.blur(reference.image, (41, 1)), reference.face)
    assert select_reference([replace(turned, openness=openness), frontal], turned.face) is frontal


def test_reference_is_unused_behind_clear_lenses(references):
    path = EXAMPLES_DIRECTORY / "collins-glasses.jpg"
    result = rgdm.remove_glasses(path, reference=references)
    assert not result.faces[0].eyes_from_reference
    assert np.array_equal(result.image, rgdm.remove_glasses(path).image)


def test_invalid_references_are_named(sunglasses, collins):
    for reference, message in [
        (str(EXAMPLES_DIRECTORY / "collins-glasses.jpg"), "collins-glasses.jpg has glasses"),
        ([collins, np.zeros_like(collins)], "No face was found in the reference image 2"),
        (np.hstack([collins, collins]), "image 1 has 2 faces"),
    ]:
        with pytest.raises(rgdm.InputError, match=message):
            rgdm.remove_glasses(sunglasses, reference=reference)


def test_reference_requires_a_single_face(sunglasses, references):
    image = np.hstack([sunglasses, sunglasses])
    with pytest.raises(rgdm.InputError, match="applies to one face, but 2 faces"):
        rgdm.remove_glasses(image, reference=references)
    result = rgdm.remove_glasses(image, reference=references, faces=[1])
    assert [face.eyes_from_reference for face in result.faces] == [False, True]
