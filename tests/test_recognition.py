"""The pixel methods."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.fft import dctn

from rgdm.evaluation.people import AlignedFaces
from rgdm.pipelines.enrollment import load_gallery
from rgdm.preprocessing.noise import (
    add_block_occlusion,
    add_salt_and_pepper_noise,
    remove_impulse_noise,
)
from rgdm.recognition import trimmed
from rgdm.recognition.classifiers import resize_to_input
from rgdm.recognition.dct_gmm import compute_dct_block
from rgdm.recognition.methods import PIXEL_METHODS, create_pixel_method
from rgdm.recognition.regression import LeastSquares

SEEDS = st.integers(0, 1000)


@pytest.fixture(scope="module")
def orl(data):
    return AlignedFaces.load(data / "orl", (46, 56))


def create_contaminated_problem(seed):
    rng = np.random.default_rng(seed)
    bases, coefficients = rng.normal(size=(3, 4, 300)).astype(np.float32), rng.normal(size=4)
    query = (coefficients @ bases[0]).astype(np.float32)
    query[:120] = rng.normal(5, 3, 120)
    return bases, query, coefficients


@given(SEEDS)
def test_least_squares_matches_numpy_and_c_steps_never_increase_criterion(seed):
    bases, query, _ = create_contaminated_problem(seed)
    initial = trimmed.solve_least_squares(bases, query)
    assert np.allclose(initial[1, 0], np.linalg.lstsq(bases[1].T, query)[0], atol=1e-3)
    criteria = [
        trimmed.compute_criterion(bases, query, trimmed.run_c_steps(bases, query, initial, count))
        for count in range(4)
    ]
    assert (np.diff(criteria, axis=0) < 1e-5).all()


@given(SEEDS)
def test_genetic_search_recovers_coefficients_with_40_percent_outliers(seed):
    bases, query, expected = create_contaminated_problem(seed)
    best, history = trimmed.GeneticSearch().run(bases, query, np.random.default_rng(seed))
    assert np.allclose(trimmed.run_c_steps(bases, query, best, 2)[0, 0], expected, atol=0.02)
    assert (np.diff(history, axis=0) <= 0).all()


@given(SEEDS)
def test_reweighting_never_increases_cauchy_loss(seed):
    bases, query, _ = create_contaminated_problem(seed)
    initial = trimmed.solve_least_squares(bases, query)
    before, after = (
        np.log1p(trimmed.compute_squared_residuals(bases, query, fit) / 0.1**2).mean(axis=-1)
        for fit in (initial, trimmed.minimize_cauchy_loss(bases, query, initial, 0.1))
    )
    assert (after <= before + 1e-4).all()


def test_augmented_basis_models_side_illumination(collins):
    face = collins[60:180:2, 110:210:2, 1]
    query = (face * np.interp(np.arange(50), [15, 35], [0.25, 1])).astype(np.uint8)
    plain, augmented = (
        LeastSquares(augment_basis).fit(face[None], np.array([0])).compute_distances(query)[0]
        for augment_basis in (False, True)
    )
    assert augmented < plain / 4


def test_dct_block_matches_scipy(collins):
    image = resize_to_input(collins[None, ..., 0].copy())
    expected = dctn(image[0, 0].numpy(), norm="ortho")[:8, :8]
    assert np.allclose(compute_dct_block(image)[0, 0], expected, atol=1e-4)


@pytest.mark.parametrize("name", PIXEL_METHODS)
def test_pixel_method_identifies_ten_orl_people(orl, name):
    training, test = next(orl.select(orl.labels < 10).generate_splits([0.5]))
    method = create_pixel_method(name).fit(training.faces, training.labels)
    noise_fraction, rng = 0.5 if name.startswith("lts") else 0, np.random.default_rng(0)
    predictions = [
        method.compute_scores(add_salt_and_pepper_noise(face, noise_fraction, rng)).argmax()
        for face in test.faces
    ]
    assert np.mean(predictions == test.labels) >= 0.88


def test_flat_yale_directory_loads_and_splits_share_no_duplicates(data):
    assert len(load_gallery(data / "yale-a", aligned=True).people) == 15
    for parts in AlignedFaces.load(data / "yale-a", (32, 32)).generate_splits([0.5]):
        first, second = ({face.tobytes() for face in part.faces} for part in parts)
        assert not first & second


@given(SEEDS, st.floats(0, 1))
def test_block_occlusion_is_the_same_for_gray_and_rgb(seed, fraction):
    gray, rgb = (
        add_block_occlusion(np.zeros(shape, np.uint8), fraction, np.random.default_rng(seed))
        for shape in ((30, 20), (30, 20, 3))
    )
    assert (rgb == gray[..., None]).all()


def test_impulse_noise_removal_restores_image(collins):
    noisy = add_salt_and_pepper_noise(collins, 0.3, np.random.default_rng(0))
    before, after = (
        np.abs(image - collins.astype(float)).mean()
        for image in (noisy, remove_impulse_noise(noisy))
    )
    assert after < before / 8
