import tracemalloc

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from skimage import exposure, filters

import rgdm
from rgdm.pipelines.illumination import IlluminationInput, measure_stability
from rgdm.preprocessing.filters import create_gaussian_blur
from rgdm.preprocessing.illumination import (
    DEFAULT_PARAMETERS,
    EPSILON,
    METHODS,
    IlluminationParameters,
    relight_image,
)
from rgdm.preprocessing.image_io import read_image

INTEROCULAR_DISTANCE = 44
STRIP_PIXELS = "rgdm.preprocessing.filters.STRIP_PIXELS"


def normalize(image, method, interocular_distance=INTEROCULAR_DISTANCE):
    return METHODS[method](image, interocular_distance, DEFAULT_PARAMETERS)


def correlate(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


def blur(values, relative_sigma):
    return gaussian_filter(values, relative_sigma * INTEROCULAR_DISTANCE, mode="reflect")


def compute_sqi(values):
    return (values + EPSILON) / blur(values + EPSILON, DEFAULT_PARAMETERS.sqi_sigma) - 0.5


def compute_ltisn(values):
    q = 3 * blur(values, DEFAULT_PARAMETERS.ltisn_sigma) ** 0.8 + 0.25
    return 2 / np.pi * np.arcsin(values ** (q / 2))


def compute_dog(values):
    band = filters.difference_of_gaussians(
        values,
        DEFAULT_PARAMETERS.dog_fine * INTEROCULAR_DISTANCE,
        DEFAULT_PARAMETERS.dog_coarse * INTEROCULAR_DISTANCE,
        mode="reflect",
    )
    return 0.5 + band / (6 * band.std())


def compute_tan_triggs(values):
    values = (values + EPSILON / 2) ** 0.2
    values = blur(values, 0.012) - blur(values, 0.024)
    values /= np.mean(np.abs(values) ** 0.1) ** 10
    values /= np.mean(np.minimum(np.abs(values), 4) ** 0.1) ** 10
    return (np.tanh(values / 4) + 1) / 2


FORMULAS = {
    "grey": lambda values: values,
    "sqi": compute_sqi,
    "he": exposure.equalize_hist,
    "ltisn": compute_ltisn,
    "gic": lambda values: exposure.adjust_gamma(values, 1 / DEFAULT_PARAMETERS.gamma),
    "dog": compute_dog,
    "tan-triggs": compute_tan_triggs,
}


@pytest.fixture(scope="module")
def gray_image(collins):
    return cv2.cvtColor(collins, cv2.COLOR_RGB2GRAY)


@pytest.mark.parametrize("method", FORMULAS)
def test_method_matches_its_formula(gray_image, method):
    expected = np.clip(FORMULAS[method](gray_image / 255), 0, 1) * 255
    assert np.abs(normalize(gray_image, method) - expected).mean() < 1


def test_clahe_matches_scikit_image(gray_image):
    expected = exposure.equalize_adapthist(
        gray_image,
        kernel_size=round(0.6 * INTEROCULAR_DISTANCE),
        clip_limit=DEFAULT_PARAMETERS.clahe_clip / 256,
    )
    assert correlate(normalize(gray_image, "clahe"), expected) > 0.97


@given(st.floats(0.5, 40))
def test_blur_matches_scipy(gray_image, sigma):
    blur_rows = create_gaussian_blur(gray_image, np.arange(256, dtype=np.float32), sigma)
    expected = gaussian_filter(gray_image.astype(np.float32), sigma, mode="reflect")
    assert np.abs(blur_rows(slice(0, len(gray_image))) - expected).mean() < 1


@given(st.integers(1, 320), st.integers(1, 320), st.floats(5, 400), st.integers(200, 20_000))
def test_output_is_independent_of_strip_size(
    gray_image, height, width, interocular_distance, strip_pixels
):
    image = gray_image[:height, :width]

    def compute_outputs():
        relit = relight_image(image, np.array([9, 30]), interocular_distance, 70, 0.8)
        outputs = [normalize(image, method, interocular_distance) for method in METHODS]
        return np.array([relit, *outputs], int)

    expected = compute_outputs()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(STRIP_PIXELS, strip_pixels)
        errors = np.abs(compute_outputs() - expected)
    assert errors.max() <= 2  # rounding in float32


@pytest.mark.parametrize("interocular_distance", [20, 70, 300])
def test_peak_memory_is_under_four_bytes_per_pixel(gray_image, interocular_distance, monkeypatch):
    image = cv2.resize(gray_image, (1500, 1500))
    monkeypatch.setattr(STRIP_PIXELS, image.size // 30)
    tracemalloc.start()
    try:
        for method in METHODS:
            normalize(image, method, interocular_distance)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert image.size < peak_bytes < 4 * image.size


@pytest.mark.filterwarnings("error")
@given(
    st.sampled_from([0, 255]) | st.integers(0, 255),
    st.integers(1, 70),
    st.integers(1, 70),
    st.floats(1, 300),
)
def test_constant_image_stays_constant(level, height, width, interocular_distance):
    for method in METHODS:
        output = normalize(np.full((height, width), level, np.uint8), method, interocular_distance)
        assert output.shape == (height, width)
        assert np.ptp(output) <= 1


@pytest.mark.parametrize("method", METHODS)
def test_method_is_scale_invariant(gray_image, method):
    upsampled = cv2.resize(gray_image, None, fx=6, fy=6, interpolation=cv2.INTER_CUBIC)
    output = normalize(upsampled, method, 6 * INTEROCULAR_DISTANCE)
    downsampled = cv2.resize(output, gray_image.shape, interpolation=cv2.INTER_AREA)
    assert correlate(downsampled, normalize(gray_image, method)) > 0.95


def test_relighting_from_above_darkens_the_bottom():
    relit = relight_image(np.full((40, 40), 200, np.uint8), np.array([20, 20]), 10, 90, 0.85)
    assert (relit[0, 0], relit[-1, 0]) == (200, 30)


def test_quotient_methods_are_stable_under_a_shadow(collins, registry):
    source = IlluminationInput.from_image(collins, registry)
    stability = {
        result.method: measure_stability(source, result, DEFAULT_PARAMETERS)
        for result in rgdm.preprocess(source.relight(0, 0.85))
    }
    assert min(stability["sqi"], stability["tan-triggs"]) > stability["grey"] + 0.1


def test_parameters_change_the_image_but_not_the_prediction(collins):
    [default] = rgdm.preprocess(collins, ["gic"])
    [changed] = rgdm.preprocess(collins, ["gic"], parameters=IlluminationParameters(gamma=0.5))
    assert default.male == changed.male < 0.5
    assert not np.array_equal(default.picture, changed.picture)


def test_prediction_is_none_without_a_face(collins):
    assert [result.male for result in rgdm.preprocess(collins[220:])] == [None] * 8


def test_saved_file_equals_picture(collins, tmp_path):
    [result] = rgdm.preprocess(collins, ["dog"])
    result.save(tmp_path / "dog.png")
    assert np.array_equal(read_image(tmp_path / "dog.png").rgb[..., 0], result.picture)
