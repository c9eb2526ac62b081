"""`rgdm evaluate`, end to end on a tiny synthetic data set."""

from importlib.util import find_spec

import numpy as np
import PIL.Image
import pytest
from conftest import need
from synthetic_data import build_dataset

from rgdm.data.datasets import load_faces
from rgdm.data.label_crops import select_evenly_lit_crops
from rgdm.evaluation import baselines, markdown
from rgdm.evaluation.removal_inputs import export_inputs, read_external_results
from rgdm.evaluation.removal_trials import Variant
from rgdm.evaluation.suites.removal_identity import WITH_REFERENCE, evaluate_identity
from rgdm.evaluation.suites.removal_portraits import evaluate_portraits
from rgdm.models.label_cnn import CNN_METHODS
from rgdm.pipelines.illumination import predict_male_probability
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.illumination import TITLES


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return build_dataset(tmp_path_factory.mktemp("dataset"))


@pytest.fixture
def run_report(rgdm, tmp_path, monkeypatch):
    """Run a command, check that it prints the page that it saves, and return its `Report`."""
    reports, save_report = [], markdown.save_report

    def record_report(report, output_directory):
        reports.append(report)
        save_report(report, output_directory)

    def run(*arguments):
        status, stdout, stderr = rgdm(*arguments, "-o", tmp_path)
        assert status == 0, stderr
        report = reports.pop()
        page = (tmp_path / f"{report.name}.md").read_text(encoding="utf-8")
        assert stdout.strip() == page.strip()
        return report

    monkeypatch.setattr(markdown, "save_report", record_report)
    return run


def get_column(table, column):
    """Return the numbers under `column`, by row label."""
    cells = {row[0]: table.get_cell(row[0], column) for row in table.rows}
    return {label: getattr(cell, "value", cell) for label, cell in cells.items()}


def test_detection_report(run_report, dataset):
    [table] = run_report("evaluate", "detection", "--data", dataset).sections[0].tables
    values = get_column(table, "RGDM")
    assert values.pop("faceless scenes with a false positive") == 0
    assert 0 < values.pop("eye error, mean of 7 faces") < 0.15
    assert 0 < values.pop("eye error, median") < 0.15
    assert table.get_cell("faces at a high yaw detected", "RGDM").total == 0
    del values["faces at a high yaw detected"]
    assert len(values) == 7
    assert set(values.values()) == {1}
    assert table.get_cell("faces with glasses detected", "RGDM").total == 3


def test_preprocessing_report(run_report, dataset, registry, tmp_path):
    report = run_report("evaluate", "preprocessing", "--data", dataset)
    even, harsh = (
        get_column(report.get_section(title).tables[0], "loss")
        for title in ("Even light", "Harsh light")
    )
    assert [*even] == [TITLES[method] for method in CNN_METHODS]
    crops, labels = select_evenly_lit_crops(load_faces(dataset, "dev"))
    probabilities = predict_male_probability(registry.get_label_cnn("dog"), crops)
    assert not labels.any()
    assert even["DoG"] == pytest.approx(-np.log(1 - probabilities).mean(), rel=1e-4)
    assert even != harsh
    [real_light] = report.get_section("Real light").tables
    assert real_light.columns[1:] == ["to 25° (2)", "to 50° (2)", "to 77° (2)", "beyond (2)"]
    assert get_column(real_light, "to 77° (2)")["SQI"] == 1
    assert (tmp_path / "preprocessing-curves.png").is_file()


def test_segmentation_report(run_report, dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(baselines, "BASELINES", {"FCN": baselines.BASELINES["FCN"]})
    # SAM takes seconds an image. It labels MFR2 here, and test_segmentation.py covers refinement.
    monkeypatch.setattr(
        "rgdm.pipelines.segmentation.refine_with_sam", lambda sam, image, occlusions, _: occlusions
    )
    options = "--baseline-steps", 2, "--checkpoints", tmp_path / "checkpoints"
    report = run_report("evaluate", "segmentation", "--data", dataset, *options)
    [shipped] = report.get_section("The shipped U-Net").tables
    *counts, real_mask_count = get_column(shipped, "photos").values()
    assert counts == [3, 3, 4]
    assert real_mask_count in (1, 2)  # labels under SAM's confidence threshold are dropped
    assert all(iou > 0.7 for iou in get_column(shipped, "IoU").values())
    [beside_sam] = report.get_section("Beside SAM").tables
    worn_iou = get_column(shipped, "IoU")["real glasses, worn over the eyes"]
    assert get_column(beside_sam, "IoU") == {"unet": worn_iou, "sam": worn_iou}
    assert get_column(beside_sam, "parameters")["sam"] == pytest.approx(93.7, abs=0.1)
    ious = get_column(report.get_section("The paper's table").tables[0], "real glasses: IoU")
    assert ious["FCN"] < 0.7 < ious["the shipped U-Net"]


def test_removal_report(run_report, rgdm, dataset, tmp_path, monkeypatch):
    need(find_spec("dlib"), "the judges extra")
    monkeypatch.setattr("rgdm.evaluation.removal_inputs.MAX_SYNTHETIC_FACES", 2)
    command, inputs, outputs = (
        ("evaluate", "removal", "--data", dataset),
        tmp_path / "a",
        tmp_path / "b",
    )
    assert rgdm(*command, "--export", inputs)[0] == 0
    assert len(list(inputs.iterdir())) == 9
    # RGDM itself, as the other method, must score as in its own rows.
    for path in inputs.iterdir():
        assert rgdm("remove", path, "-o", outputs)[0] == 0
    report = run_report(*command, "--results", outputs)
    tables = [table for section in report.sections for table in section.tables]
    rows = [{row[0]: row[1:] for row in table.rows} for table in tables]
    pairs = [
        (row[Variant.EXTERNAL], row[Variant.KEEP_EYES]) for row in rows if Variant.EXTERNAL in row
    ]
    assert len(pairs) == 4
    for external_row, own_row in pairs:
        assert [*map(markdown.format_value, external_row)] == [*map(markdown.format_value, own_row)]

    real = report.get_section("Real glasses")
    assert real.tables[0].get_cell(Variant.INPUT, "glasses seen").total == 5
    for column in ("glasses seen", "KID × 1000"):
        values = get_column(real.tables[0], column)
        assert values[Variant.KEEP_EYES] < values[Variant.INPUT] / 2
    page = markdown.render_markdown(report)
    assert "fitted on 2 real training faces with glasses and 2 without" in page

    [synthetic] = report.get_section("Synthetic glasses").tables
    lpips, psnr = get_column(synthetic, "LPIPS"), get_column(synthetic, "PSNR, dB")
    assert 0 < lpips[Variant.KEEP_EYES] < lpips[Variant.INPUT] < lpips[Variant.TELEA]
    assert psnr[Variant.KEEP_EYES] > psnr[Variant.INPUT] > psnr[Variant.TELEA]

    eyes, changes = report.get_section("Large portraits").tables
    for column in eyes.columns[2:]:
        kids = get_column(eyes, column)
        assert kids[Variant.KEEP_EYES] < kids[Variant.INPUT]
    fractions = get_column(changes, "pixels changed")
    for directory in ("`portraits/`", "`ffhq/glasses/`"):
        assert 0 < fractions[directory] <= get_column(changes, "pixels in `mask`")[directory] < 0.15
        assert fractions[f"{directory}, {Variant.EXTERNAL}"] == fractions[directory]

    distances = get_column(report.get_section("Identity").tables[0], "distance")
    assert 0 < distances[Variant.KEEP_EYES] < distances[Variant.TELEA]
    references = report.get_section("Dark lenses with a reference")
    assert references.blocks[1].values["used_rate"].value == 1
    distances = get_column(references.tables[0], "distance")
    assert distances["the references themselves"] < distances[WITH_REFERENCE]
    assert distances[WITH_REFERENCE] < distances[Variant.KEEP_EYES]
    assert {path.suffix for path in (tmp_path / "cache").iterdir()} == {".safetensors"}


def test_external_results_are_matched_by_stem_and_validated(tmp_path):
    inputs = {name: np.zeros((8, 8, 3), np.uint8) for name in ("a", "b")}
    with pytest.raises(InputError, match="has the name of a test input"):
        read_external_results(inputs, tmp_path)
    PIL.Image.new("L", (32, 32), 9).save(tmp_path / "a.bmp")
    results = read_external_results(inputs, tmp_path)
    assert (results.missing_count, results.resized_count) == (1, 1)
    np.testing.assert_equal(results.images, {"a": inputs["a"] + 9, "b": inputs["b"]})
    PIL.Image.new("L", (8, 4)).save(tmp_path / "b.png")
    with pytest.raises(InputError, match="is 8×4 pixels"):
        read_external_results(inputs, tmp_path)
    with pytest.raises(InputError, match="is not that test input"):
        export_inputs(inputs, tmp_path)
    assert not (tmp_path / "a.png").exists()
    PIL.Image.new("L", (8, 8)).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="for the same input"):
        read_external_results(inputs, tmp_path)


def test_sections_without_data_state_the_reason(dataset, registry):
    faces = load_faces(dataset, "dev")
    for face in faces:
        face.identity = ""
    trials = {face: None for face in faces if face.has_glasses}
    clean_faces = [face for face in faces if not face.has_glasses]
    [identity] = evaluate_identity(trials, clean_faces, registry, dlib=None)
    portraits = evaluate_portraits({"portraits": []}, dataset, clean_faces, registry, None)
    assert identity.tables == portraits.tables == []
    assert "shares an `identity`" in identity.blocks[0].template
    assert "`portraits/`" in portraits.blocks[0].template


@pytest.mark.parametrize("subject", ["detection", "segmentation", "removal", "preprocessing"])
def test_empty_data_directory_is_an_input_error(rgdm, tmp_path, subject):
    status, _, stderr = rgdm("evaluate", subject, "--data", tmp_path, "-o", tmp_path / "output")
    assert status == 1
    assert "dev faces" in stderr
