"""`rgdm evaluate recognition` on a small synthetic data set, and its trial protocol."""

import cv2
import numpy as np
import PIL.Image
from hypothesis import given
from hypothesis import strategies as st

from rgdm.evaluation import people
from rgdm.evaluation.people import GLASSES, UNOCCLUDED, Sample
from rgdm.evaluation.suites import open_set, recognition_papers
from rgdm.evaluation.suites.recognition import evaluate_recognition
from rgdm.pipelines.enrollment import crop_head, find_largest_face
from rgdm.recognition import classifiers


def write_people(directory, heads, image_count):
    """Write each head as one person, at slightly varying exposures."""
    for index, head in enumerate(heads):
        (directory / f"person-{index}").mkdir(parents=True)
        for number in range(image_count):
            image = cv2.convertScaleAbs(head, alpha=1 - 0.01 * number)
            PIL.Image.fromarray(image).save(directory / f"person-{index}" / f"{number}.png")


def test_outcomes_partition_genuine_queries():
    targets = ["a", "a", "a", "b", None, None]
    outcomes = open_set.summarize_outcomes(targets, ["a", "a", None, "a", "b", None])
    assert [outcome.value for outcome in outcomes] == [0.5, 0.25, 0.25, 0.5]


@given(st.integers(1, 8), st.integers(1, 3), st.sampled_from([UNOCCLUDED, GLASSES]))
def test_trials_never_query_enrolled_images_or_their_copies(person_count, image_count, condition):
    samples = [Sample(str(index % 12), None, "face", UNOCCLUDED) for index in range(48)]
    samples += [Sample(sample.person, None, "face", GLASSES, sample) for sample in samples]
    trials = list(open_set.generate_trials(samples, condition, person_count, image_count, 3))
    assert len(trials) == 3
    for trial in trials:
        names = {sample.person for sample in trial.enrolled}
        assert (len(names), len(trial.enrolled)) == (person_count, person_count * image_count)
        assert not {sample.original or sample for sample in trial.queries} & set(trial.enrolled)
        assert None in trial.targets
        for sample, target in zip(trial.queries, trial.targets, strict=True):
            assert target == (sample.person if sample.person in names else None)


def test_command_evaluates_directory_of_people(rgdm, tmp_path, monkeypatch, registry, collins):
    monkeypatch.setattr(open_set, "METHOD_NAMES", ("embedding", "lts"))
    head = crop_head(collins, find_largest_face(collins, registry))
    write_people(tmp_path / "people", [head, head[:, ::-1], head[2:], head[:, 2:]], 3)
    status, output, _ = rgdm(
        "evaluate", "recognition", "--data", tmp_path / "people", "-o", tmp_path
    )
    assert not status
    assert (tmp_path / "recognition.md").read_text().strip() == output.strip()
    told, removal = output.split("## Does removal help?")
    assert told.count("| 3 × 1 |") == 3  # without glasses, with glasses, with face masks
    assert "| synthetic glasses | 4 |" in removal


def test_paper_tables_on_separable_crops(tmp_path, monkeypatch, registry):
    monkeypatch.setattr(people, "SPLIT_COUNT", 2)
    monkeypatch.setattr(classifiers, "MAX_STEP_COUNT", 30)
    monkeypatch.setattr(recognition_papers, "REPORTED_NOISE_ACCURACIES", {})
    patterns = np.random.default_rng(0).integers(256, size=(4, 5, 5, 3), dtype=np.uint8)
    write_people(tmp_path / "orl", [cv2.resize(pattern, (64, 78)) for pattern in patterns], 5)
    report = evaluate_recognition(tmp_path, registry)
    assert report.get_section("Noise").tables[0].get_cell("`lts-ga`", "50").value == 1
    networks = report.get_section("Networks").tables[0]
    assert networks.get_cell("ORL, `dct-gmm-mlp`", "accuracy").value == 1
    unknown = report.get_section("Unknown on ready crops").tables[0]
    assert unknown.get_cell("ORL, 0 % noise", "right name").value == 1
