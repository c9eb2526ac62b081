"""`Recognizer` end to end: the default method, the open-set decision, and the explanations."""

from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rgdm.evaluation.people import AlignedFaces
from rgdm.pipelines.enrollment import enroll_images
from rgdm.pipelines.recognition import Recognizer
from rgdm.pipelines.recognition_explanation import explain_match
from rgdm.recognition import open_set
from rgdm.recognition.gallery import Gallery
from rgdm.recognition.methods import METHOD_NAMES
from rgdm.utils.resources import EXAMPLES_DIRECTORY


@pytest.fixture(scope="module")
def recognizer(hopper, collins):
    gallery = enroll_images(Gallery(), "Grace", [hopper])
    return Recognizer(enroll_images(gallery, "Eileen", [collins]))


@pytest.fixture(scope="module")
def orl_splits(data):
    return next(AlignedFaces.load(data / "orl", (92, 112)).generate_splits([0.5]))


@pytest.fixture(scope="module")
def orl_recognizer(orl_splits):
    training, _ = orl_splits
    return Recognizer(training.select(training.labels < 4).to_gallery())


@pytest.mark.parametrize("method", ["embedding", "lts"])
def test_one_image_per_person_identifies_noisy_and_occluded_queries(recognizer, collins, method):
    assert recognizer.recognize(EXAMPLES_DIRECTORY / "hopper-noisy.png", method).person == "Grace"
    assert recognizer.recognize(EXAMPLES_DIRECTORY / "collins-mask.jpg", method).person == "Eileen"
    assert recognizer.recognize(collins[220:], method).ranking == []


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_impostor_is_unknown_to_single_person_gallery(recognizer, collins, method):
    match = Recognizer(recognizer.gallery.remove_person("Eileen")).recognize(collins, method)
    assert (match.person, match.ranking[0][0]) == (None, "Grace")


def test_default_method_depends_on_alignment(recognizer, orl_recognizer, collins):
    assert recognizer.recognize(collins).method == "embedding"
    assert orl_recognizer.recognize(collins).method == "lts"


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_images_without_face_are_unknown_when_aligned(orl_recognizer, method):
    ramp = np.tile(np.linspace(0, 255, 92).astype(np.uint8), (112, 1))
    noise = np.random.default_rng(0).integers(256, size=ramp.shape, dtype=np.uint8)
    for image in (*(np.full_like(ramp, level) for level in (0, 90, 128, 255)), ramp, ramp.T, noise):
        match = orl_recognizer.recognize(image, method)
        assert match.person is None
        assert image is noise or match.ranking[0][1] == 0


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_open_set_decision_on_orl(orl_recognizer, orl_splits, method):
    _, test = orl_splits
    _, first_indices = np.unique(test.labels, return_index=True)
    genuine = test.select(test.labels < 4)
    impostor_people, genuine_people = (
        [orl_recognizer.recognize(face, method).person for face in faces]
        for faces in (test.faces[first_indices[4:]], genuine.faces[::2])
    )
    assert sum(person is not None for person in impostor_people) <= 0.05 * len(impostor_people)
    assert np.mean(genuine_people == np.array(orl_recognizer.names)[genuine.labels[::2]]) >= 0.7


@given(st.integers(2, 1000), st.integers(0, 1000))
def test_similarity_threshold_meets_target_false_accept_rate(person_count, seed):
    similarities = np.random.default_rng(seed).normal(0.1, 0.08, 200_000)
    tails = [(1, *open_set.fit_impostor_tail(similarities))]
    threshold = open_set.get_similarity_threshold(tails, person_count, 3)
    rate = 1 - NormalDist(0.1, 0.08).cdf(threshold) ** person_count
    expected = np.interp(np.log(person_count), np.log([10, 35]), [0.03, 0.013])
    assert rate == pytest.approx(expected, rel=0.3)


@given(st.lists(st.floats(0.05, 1), min_size=2, max_size=16))
def test_nearest_candidate_has_largest_margin(distances):
    assert open_set.compute_margin(np.sort(distances)) >= open_set.compute_margin(
        np.array(distances)
    )


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_explanation_follows_method(recognizer, collins, method):
    query = recognizer.prepare_query(collins, noise_fraction=0.2, block_fraction=0.05)
    match = recognizer.match_query(query, method)
    panels = explain_match(recognizer, query, match)
    expected_titles = {"e": "Most similar photo", "l": "Reconstruction", "d": "DCT block"}
    assert panels[1].title == expected_titles.get(method[0], "Network input")
    assert any(panel.curve is not None for panel in panels) == (method == "lts-ga")
    assert all(panel.image.dtype == np.uint8 and panel.image.shape[2] == 3 for panel in panels)


def test_cancelled_fit_is_not_cached(recognizer, collins):
    def cancel(fraction):
        raise KeyboardInterrupt

    unfitted = Recognizer(recognizer.gallery)
    with pytest.raises(KeyboardInterrupt):
        unfitted.fit_method("embedding", cancel)
    assert unfitted.recognize(collins).person == "Eileen"


@pytest.mark.parametrize("swap", [False, True])
def test_remove_glasses_option_applies_to_gallery_and_query(rgdm, tmp_path, swap):
    names = ["collins.jpg", "collins-glasses.jpg"]
    enrolled, query = (EXAMPLES_DIRECTORY / name for name in (names[::-1] if swap else names))
    (tmp_path / "Eileen.jpg").write_bytes(enrolled.read_bytes())
    arguments = "recognize", query, "--gallery", tmp_path, "--json"
    (_, [before], _), (_, [after], _) = (
        rgdm(*arguments, "--method", "lrc", "--no-ignore-occlusions", *options)
        for options in ([], ["--remove-glasses"])
    )
    assert after["person"] == "Eileen"
    assert after["ranking"][0]["score"] > before["ranking"][0]["score"] + 0.01
