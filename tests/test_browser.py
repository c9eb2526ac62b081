"""Drives the app in Chromium. Tests that act during a job hold it at a `Gate`."""

# ruff: noqa: F811
import json
import re
import time
import zipfile
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from playwright.sync_api import expect
from ui_harness import (  # noqa: F401
    TAB_NAMES,
    browser_context,
    click_button,
    create_gate,
    download_file,
    expect_state,
    fill_slider,
    open_tab,
    server,
    upload_file,
    wait_for_panels,
    wait_until,
)

import rgdm
from rgdm.pipelines.illumination import IlluminationInput
from rgdm.pipelines.messages import REVIEW_MESSAGES
from rgdm.pipelines.recognition import Recognizer
from rgdm.preprocessing.illumination import IlluminationParameters
from rgdm.preprocessing.image_io import read_image
from rgdm.recognition.methods import get_default_method
from rgdm.ui import (
    ablation_view,
    drafts,
    preprocessing_tab,
    recognition_tab,
    removal_job,
    segmentation_tab,
    shoot_session,
)
from rgdm.utils.resources import EXAMPLES_DIRECTORY

HOPPER = EXAMPLES_DIRECTORY / "hopper.jpg"
COLLINS = EXAMPLES_DIRECTORY / "collins.jpg"
COLLINS_GLASSES = EXAMPLES_DIRECTORY / "collins-glasses.jpg"
PHONE_VIEWPORT = {"width": 390, "height": 800}


def save_image(image, path):
    PIL.Image.fromarray(image).save(path)
    return path


def download_removal(page):
    expect_state(page, "removal", "result")
    return read_image(download_file(page, page.locator("#removal-download"))).rgb


def download_labels(page, model):
    button = page.locator(f"#{model}-result").get_by_text("Labels", exact=True)
    return np.asarray(PIL.Image.open(download_file(page, button)))


def paint_stroke(page, panel_name, height_fraction):
    """Drag for 2 % of the view's width from its center line. Return the start in photo pixels."""
    view = page.locator(f"#{panel_name}-editor svg")
    box = view.bounding_box()
    view.hover(position={"x": box["width"] / 2, "y": box["height"] * height_fraction})
    page.mouse.down()
    view.hover(position={"x": box["width"] * 0.52, "y": box["height"] * height_fraction})
    page.mouse.up()
    left, top, width, height = map(float, view.get_attribute("viewBox").split())
    return left + width / 2, top + height * height_fraction


def assert_changed_only_near(image, original, points):
    changed_points = np.argwhere((image != original).any(axis=2))[:, None, ::-1]
    distances = np.linalg.norm(changed_points - points, axis=2)
    assert (distances.min(axis=0) < 2).all()
    assert distances.min(axis=1).max() < 12


def get_eye_targets(page):
    markers = page.locator("#ablation figure").first.locator("circle")
    return np.array(
        [[float(ring.get_attribute(key)) for key in ("cx", "cy")] for ring in markers.all()]
    )


def assert_ablation_shows(page, image, face_index=0):
    expect_state(page, "ablation", "result")
    expected = rgdm.segment(image).faces[face_index].face.eyes
    np.testing.assert_allclose(get_eye_targets(page), expected, atol=1)


def enroll_files(page, name, paths):
    page.get_by_label("Name", exact=True).fill(name)
    upload_file(page, "enrol-files", paths)
    expect(page.locator("#enrol-files")).to_contain_text(Path(paths[0]).stem)
    click_button(page, "Enrol")


def remove_person(page, name):
    expect_state(page, "gallery", "result")
    page.get_by_label("Person", exact=True).click()
    page.get_by_role("option", name=name).click()
    click_button(page, "Remove this person")


def expect_people(page, names):
    expect_state(page, "gallery", "result")
    expect(page.locator("#gallery figcaption b")).to_have_text(names)


@pytest.fixture
def fake_sam(monkeypatch):
    """Replaces SAM, which takes seconds, with the U-Net. Returns the clicks of each call."""
    calls = []

    def segment_with_unet(image, model, clicks, registry):
        if model == "sam":
            calls.append(clicks)
        return rgdm.segment(image, registry=registry)

    monkeypatch.setattr(segmentation_tab, "segment", segment_with_unet)
    return calls


@pytest.fixture
def fast_methods(monkeypatch):
    """Leaves the networks, which take seconds to train, out of the comparison."""
    monkeypatch.setattr(recognition_tab, "METHOD_NAMES", ("lrc", "lts"))


def test_heic_photo_is_previewed_edited_and_ablated(open_tab, tmp_path, hopper):
    path = save_image(hopper, tmp_path / "IMG_1.HEIC")
    page = open_tab("removal")
    upload_file(page, "removal-photo", path)
    expect(page.locator("#removal-status")).to_contain_text("Glasses removed.")
    result = download_removal(page)
    assert np.array_equal(result, rgdm.remove_glasses(path).image)
    assert not rgdm.segment(result).faces[0].has_glasses
    expect(page.locator("#removal-photo img")).to_have_js_property("naturalWidth", hopper.shape[1])

    expect(page.locator("#removal-face-view")).to_be_visible()
    page.get_by_label("Show the whole photo").check()
    expect(page.locator("#removal-face-view")).to_be_hidden()
    expect(page.locator("#removal-photo-view img").first).to_be_visible()

    assert_ablation_shows(page, path)
    drifts = page.locator("#ablation figcaption", has_text="Eye drift")
    expect(drifts).to_have_count(2)
    drift, targets = drifts.first.text_content(), get_eye_targets(page)
    ring = page.locator("#ablation circle").first.bounding_box()
    view = page.locator("#ablation .annotated").first
    origin = view.bounding_box()
    view.click(position={"x": ring["x"] - origin["x"], "y": ring["y"] - origin["y"]})
    expect(drifts.first).not_to_have_text(drift)
    moved_targets = get_eye_targets(page)
    assert (moved_targets[0] < targets[0] - 2).all()
    np.testing.assert_allclose(moved_targets[1], targets[1], atol=0.1)
    with zipfile.ZipFile(download_file(page, page.locator("#ablation-download"))) as archive:
        record = json.loads(archive.read("IMG_1-ablation.drift.json"))
    np.testing.assert_allclose(record["eyes"], moved_targets, atol=0.1)
    expect(drifts.last).to_contain_text(f"{record['drift']['with_landmarks']:.1%}")
    click_button(page, "Reset the eye points")
    assert_ablation_shows(page, path)


def test_face_picker_applies_the_newest_selection(open_tab, create_gate, tmp_path, collins):
    wearer = read_image(COLLINS_GLASSES).rgb
    image = np.hstack([wearer, wearer[:, ::-1], wearer])
    page = open_tab("removal")
    upload_file(page, "removal-photo", save_image(image, tmp_path / "group.png"))
    expect(page.locator("#removal-status")).to_contain_text("from 3 of 3 faces")
    expect(page.locator("#removal-photo img")).to_have_attribute("src", re.compile("preview.jpg"))

    gate = create_gate(removal_job, "remove_glasses")
    page.get_by_label("Face 1").uncheck()
    gate.wait_for_job(page)
    page.get_by_label("Face 3").uncheck()
    gate.open()
    assert np.array_equal(download_removal(page), rgdm.remove_glasses(image, faces=[1]).image)
    assert_ablation_shows(page, image, face_index=1)

    page.get_by_label("Face 2").uncheck()
    expect(page.locator("#removal-status")).to_contain_text("No face is selected")
    wait_for_panels(page)
    expect(page.locator("#removal-result img, #ablation img")).to_have_count(0)
    expect(page.locator("#removal-download")).to_be_disabled()


def test_new_photo_supersedes_removal_and_ablation(open_tab, create_gate, tmp_path):
    page = open_tab("removal")
    examples = page.locator("#removal-examples button")
    gate = create_gate(removal_job, "remove_glasses")
    examples.first.click()
    gate.wait_for_job(page)
    examples.last.click()
    expect(page.locator("#removal-photo img")).to_have_attribute("src", re.compile("collins"))
    gate.open()
    assert np.array_equal(download_removal(page), rgdm.remove_glasses(COLLINS_GLASSES).image)
    assert_ablation_shows(page, COLLINS_GLASSES)

    gate = create_gate(ablation_view, "ablate")
    click_button(page, "Reset the eye points")
    gate.wait_for_job(page)
    examples.first.click()
    # While the worker is held, nothing of the previous photo can be seen or downloaded.
    expect(page.locator("#removal-download")).to_be_disabled()
    expect(page.locator("#removal-result img:visible, #ablation img:visible")).to_have_count(0)
    gate.open()
    assert np.array_equal(download_removal(page), rgdm.remove_glasses(HOPPER).image)
    assert_ablation_shows(page, HOPPER)

    (tmp_path / "${x}<i>.jpg").write_bytes(HOPPER.read_bytes()[:20_000])
    (tmp_path / "text.jpg").write_text("text")
    for path, message in {
        tmp_path / "${x}<i>.jpg": "truncated",
        tmp_path / "text.jpg": "not an image",
        COLLINS: "No glasses were found",
        save_image(read_image(COLLINS).rgb[220:], tmp_path / "suit.png"): "No face was found",
    }.items():
        upload_file(page, "removal-photo", path)
        expect(page.locator("#removal-status")).to_contain_text(message)
        wait_for_panels(page)
        expect(page.locator("#removal-result img, [id^=ablation] img")).to_have_count(0)
        expect(page.locator("#removal-download")).to_be_disabled()


def test_seed_always_matches_the_result(open_tab, create_gate):
    page = open_tab("removal")
    seed = page.get_by_label("Seed", exact=True)
    page.locator("#removal-examples button").nth(1).click()
    path = EXAMPLES_DIRECTORY / "collins-sunglasses.jpg"
    first_result = download_removal(page)
    expect(page.locator("#removal-review")).to_contain_text(REVIEW_MESSAGES["generated-eyes"])

    gate = create_gate(removal_job, "remove_glasses")
    click_button(page, "Another variation")
    gate.wait_for_job(page)
    click_button(page, "Another variation")
    expect(seed).to_have_value("2")
    gate.open()
    assert np.array_equal(download_removal(page), rgdm.remove_glasses(path, seed=2).image)
    seed.fill("77")
    expect(page.locator("#removal-variations [aria-pressed=true]")).to_have_text("Seed 77")
    assert np.array_equal(download_removal(page), rgdm.remove_glasses(path, seed=77).image)

    gate.close()  # a stored variation is not computed again
    click_button(page, "Seed 0")
    expect(seed).to_have_value("0")
    expect(page.locator("#removal-variations [aria-pressed=true]")).to_have_text("Seed 0")
    assert np.array_equal(download_removal(page), first_result)
    gate.open()

    page.get_by_role("button", name="Your own eyes behind sunglasses").click()
    upload_file(page, "removal-references", COLLINS)
    expect(page.locator("#removal-status")).to_contain_text("come from the reference photo")
    assert np.array_equal(
        download_removal(page), rgdm.remove_glasses(path, reference=COLLINS).image
    )

    page.get_by_label("Format").click()
    page.get_by_role("option", name="Same as the photo").click()
    expect_state(page, "removal", "result")
    assert PIL.Image.open(download_file(page, page.locator("#removal-download"))).format == "JPEG"

    page.get_by_label("Only the glare").first.check()
    expect(page.get_by_role("button", name="Remove glare")).to_be_visible()
    expect(page.locator("#removal-status")).to_contain_text("takes no reference")
    page.locator("#removal-references").get_by_label("Clear").click()
    expect(page.locator("#removal-status")).to_contain_text("These are sunglasses")
    expect(page.locator("#removal-download")).to_be_disabled()


def test_brush_changes_only_its_stroke_and_can_be_undone(open_tab, create_gate):
    page = open_tab("removal")
    page.locator("#removal-examples button").last.click()
    untouched = download_removal(page)
    page.get_by_label("Touch up with a brush").check()
    gate = create_gate(drafts, "remove_glasses")
    points = [paint_stroke(page, "removal", 0.2)]
    gate.wait_for_job(page)
    expect(page.locator("#removal-download")).to_be_disabled()
    points.append(paint_stroke(page, "removal", 0.7))  # while the first is being computed
    gate.open()
    assert_changed_only_near(download_removal(page), untouched, points)
    expect(page.locator("#removal-editor path")).to_have_count(0)

    gate.close()  # an undo computes nothing
    click_button(page, "Undo")
    assert_changed_only_near(download_removal(page), untouched, points[:1])
    click_button(page, "Undo")
    assert np.array_equal(download_removal(page), untouched)
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()


def test_shoot_is_stopped_continued_touched_up_and_downloaded(open_tab, create_gate, tmp_path):
    hostile_name = "c/<i>${1+1}.jpg"
    with zipfile.ZipFile(tmp_path / "shoot.zip", "w") as archive:
        archive.write(COLLINS, "a/1.jpg")
        archive.write(EXAMPLES_DIRECTORY / "collins-sunglasses.jpg", "b/1.jpg")
        archive.writestr(hostile_name, "text")
    page = open_tab("removal")
    page.get_by_role("button", name="Many photos").click()
    gate = create_gate(shoot_session.ShootResult, "update_crops")
    second_gate = create_gate(removal_job, "remove_glasses")
    second_gate.open()
    upload_file(page, "shoot-files", tmp_path / "shoot.zip")
    gate.wait_for_job(page)
    second_gate.close()
    gate.open()
    second_gate.wait_for_job(page)
    expect(page.locator("#shoot-status")).to_contain_text("Photo 2 of 3")
    click_button(page, "Stop")
    expect(page.locator("#review-status")).to_contain_text("1 unchanged. Not processed yet: 2.")
    second_gate.open()
    click_button(page, "Continue")
    expect(page.locator(".review-card b")).to_have_text(["b/1.jpg", hostile_name, "a/1.jpg"])

    page.get_by_role("button", name="Touch up", exact=True).first.click()
    point = paint_stroke(page, "review", 0.2)
    expect(page.locator(".review-card").first).to_contain_text("Touch-ups: 1.")
    with zipfile.ZipFile(download_file(page, page.locator("#shoot-download"))) as archive:
        assert archive.namelist() == ["a/1.jpg", "b/1.png", "report.html"]
        assert archive.read("a/1.jpg") == COLLINS.read_bytes()
        assert b"Touch-ups: 1." in archive.read("report.html")
        result = np.asarray(PIL.Image.open(archive.open("b/1.png")))
    untouched = rgdm.remove_glasses(EXAMPLES_DIRECTORY / "collins-sunglasses.jpg").image
    assert_changed_only_near(result, untouched, [point])

    page.locator("#shoot-files").get_by_label("Clear").click()
    expect(page.locator("#shoot img")).to_have_count(0)
    expect(page.locator("#shoot-download")).to_be_disabled()


def test_stop_clear_and_close_each_cancel_the_job(open_tab, server, tmp_path, group):
    page = open_tab("removal")
    page.get_by_role("button", name="Advanced").click()
    fill_slider(page, "Steps", 250)
    fill_slider(page, "Resampling", 10)
    upload_file(page, "removal-photo", save_image(group, tmp_path / "group.png"))
    expect(page.locator("#removal-status")).to_contain_text("over this server's limit of 2,500")

    def assert_cancelled_by(interrupt):
        expect(page.locator("#removal-result")).to_contain_text("Denoising")
        [job] = server.scheduler.running_jobs
        interrupt()
        server.wait_until_idle()
        assert job.is_cancelled
        assert job.progress[0] < 0.5

    page.get_by_label("Face 3").uncheck()
    assert_cancelled_by(lambda: click_button(page, "Stop"))
    expect(page.locator("#removal-status p")).to_have_text("Stopped.")
    click_button(page, "Remove glasses")
    assert_cancelled_by(page.locator("#removal-photo").get_by_label("Remove Image").click)
    expect_state(page, "removal", "empty")
    page.locator("#removal-examples button").first.click()
    assert_cancelled_by(page.close)


def test_scores_follow_the_photo_and_the_true_mask(open_tab, create_gate, fake_sam, tmp_path):
    path = EXAMPLES_DIRECTORY / "collins-mask.jpg"
    page = open_tab("segmentation")
    upload_file(page, "segmentation-photo", COLLINS_GLASSES)
    expect(page.locator("#unet-summary")).to_contain_text("1 with glasses")
    gate = create_gate(segmentation_tab, "segment")
    click_button(page, "Compare with SAM")
    gate.wait_for_job(page)
    upload_file(page, "segmentation-photo", path)
    expect_state(page, "sam", "empty")
    gate.open()
    expect(page.locator("#unet-summary")).to_contain_text("0 with glasses, 1 with a face mask")
    wait_for_panels(page)
    expect(page.locator("#sam-result img")).to_have_count(0)
    expect(page.locator("#sam-summary")).not_to_contain_text("face")
    labels = rgdm.segment(path).labels
    assert np.array_equal(download_labels(page, "unet"), labels)

    overlay = page.locator("#unet-overlay .annotated")
    overlay.click()
    expect_state(page, "sam", "result")
    np.testing.assert_allclose(fake_sam[-1]["glasses"], [np.divide(labels.shape[::-1], 2)], atol=3)

    def expect_iou(target):
        iou = (target & (labels > 0)).sum() / (target | (labels > 0)).sum()
        for model in ("unet", "sam"):
            expect(page.locator(f"#{model}-summary")).to_contain_text(f"IoU {iou:.3f}")

    page.get_by_role("button", name="Score against a true mask").click()
    true_map = (labels > 0).astype(np.uint8)
    upload_file(page, "true-mask", save_image(true_map, tmp_path / "binary.png"))
    expect_iou(labels > 0)
    true_map[:20] = 255  # the first class is now far below an eighth of the maximum
    upload_file(page, "true-mask", save_image(true_map, tmp_path / "classes.png"))
    expect_iou(true_map > 0)
    page.get_by_label("Class of the true mask").click()
    page.get_by_role("option", name="value 1 ").click()
    expect_iou(true_map == 1)
    assert len(fake_sam) == 2


def test_edited_mask_goes_to_the_removal_tab(open_tab):
    page = open_tab("segmentation")
    upload_file(page, "segmentation-photo", EXAMPLES_DIRECTORY / "hopper-mask.jpg")
    expect(page.locator("#unet-summary")).to_contain_text("1 with glasses, 1 with a face mask")
    expect_state(page, "editor", "result")
    editor = page.locator("#mask-editor")
    editor.get_by_label("Clear canvas").click()
    expect_state(page, "editor", "busy")
    expect_state(page, "editor", "result")
    expect(editor).to_have_css("border-style", "solid")  # dashed while it has no photo
    click_button(page, "Remove glasses with this mask")
    expect(page.locator("#send-mask-status")).to_contain_text("The mask is empty")

    click_button(page, "Restore the U-Net's mask")
    expect_state(page, "editor", "busy")
    expect_state(page, "editor", "result")
    click_button(page, "Remove glasses with this mask")
    expect(page.locator("#removal-status")).to_contain_text("Glasses removed.")
    expect(page.locator("#removal-status")).to_contain_text("Your mask is in use.")
    expect(page.locator("#removal-face-view")).to_be_in_viewport()
    assert not rgdm.segment(download_removal(page)).faces[0].has_glasses
    click_button(page, "Discard my mask")
    expect(page.locator("#removal-status p")).to_have_text("Glasses removed.")


def test_archive_has_the_current_settings(open_tab, create_gate, registry):
    page = open_tab("preprocessing")
    page.locator("#preprocessing-examples button").first.click()
    expect(page.locator("#preprocessing-grid figure")).to_have_count(8)
    page.get_by_role("button", name="Parameters").click()
    for text in ("", "0"):  # both occur while typing 0.5, and are below the minimum
        fill_slider(page, "GIC: γ", text)
        expect_state(page, "preprocessing", "result")
    fill_slider(page, "GIC: γ", 0.5)
    wait_for_panels(page)

    gate = create_gate(preprocessing_tab, "preprocess")
    click_button(page, "Make full-size results")
    gate.wait_for_job(page)
    expect(page.locator("#archive-status")).to_contain_text("Working")
    fill_slider(page, "Strength of the shadow", 0.8)
    gate.open()
    expect(page.locator("#preprocessing-grid").get_by_text("Stability")).to_have_count(8)
    expect_state(page, "archive", "result")
    source = IlluminationInput.from_image(COLLINS, registry).relight(0, 0.8)
    [expected] = rgdm.preprocess(source, ["gic"], parameters=IlluminationParameters(gamma=0.5))
    with zipfile.ZipFile(download_file(page, page.locator("#preprocessing-download"))) as archive:
        settings = json.loads(archive.read("settings.json"))
        assert (settings["relight"]["strength"], settings["parameters"]["gamma"]) == (0.8, 0.5)
        assert np.array_equal(PIL.Image.open(archive.open("gic.png")), expected.picture)
    fill_slider(page, "Strength of the shadow", 0.5)
    expect(page.locator("#preprocessing-download")).to_be_disabled()


def test_answer_follows_the_query_and_the_gallery(open_tab, create_gate, fast_methods):
    page = open_tab("recognition")
    answer = page.locator("#recognition-result h3")
    gate = create_gate(Recognizer, "fit_method")
    upload_file(page, "recognition-photo", HOPPER)
    gate.wait_for_job(page)
    upload_file(page, "recognition-photo", COLLINS)
    expect(page.locator("#recognition-photo img")).to_have_attribute("src", re.compile("collins"))
    gate.open()
    wait_for_panels(page)
    expect(answer).to_have_text("Eileen Collins")
    expect(page.locator("#recognition-comparison")).not_to_contain_text("Hopper")
    expect(page.locator("#recognition-working h3")).to_contain_text(get_default_method(False))

    page.get_by_label("Method").click()
    page.get_by_role("option", name="lts-ga").click()
    expect(page.locator("#recognition-working h3")).to_contain_text("lts-ga")
    expect(page.locator("#recognition-working").get_by_label("Convergence")).to_be_visible()
    wait_for_panels(page)

    gate.close()
    fill_slider(page, "Covering block, %", 5)
    gate.wait_for_job(page)
    remove_person(page, "Eileen Collins")
    expect_people(page, ["Grace Hopper"])
    gate.open()
    wait_for_panels(page)
    expect(page.locator("#recognition-column")).to_contain_text("1. Grace Hopper")
    expect(page.locator("#recognition-column")).not_to_contain_text("Collins")

    click_button(page, "Remove this person")
    expect(page.locator("#person-removal-status")).to_contain_text("Choose a person")
    expect_people(page, ["Grace Hopper"])
    click_button(page, "Undo")
    expect_people(page, ["Eileen Collins", "Grace Hopper"])
    expect(answer).to_have_text("Eileen Collins")


def test_enrollment_is_private_and_repeatable(open_tab, server, fast_methods, tmp_path, collins):
    other_page = open_tab("recognition")
    upload_file(other_page, "enrol-files", HOPPER)
    expect(other_page.locator("#enrol-files")).to_contain_text("hopper")

    page = open_tab("recognition")
    remove_person(page, "Grace Hopper")
    expect_people(page, ["Eileen Collins"])
    enroll_files(
        page, "<i>Amazing Grace", [HOPPER, save_image(collins[220:], tmp_path / "no-face.png")]
    )
    expect(page.locator("#enrollment-status")).to_contain_text("no-face.png: No face")
    expect_people(page, ["<i>Amazing Grace"])
    expect(page.get_by_label("Name", exact=True)).to_have_value("")
    assert list(server.app.upload_directory.rglob("no-face.png")) == []
    upload_file(page, "recognition-photo", EXAMPLES_DIRECTORY / "hopper-noisy.png")
    expect(page.locator("#recognition-result h3")).to_have_text("<i>Amazing Grace")

    with zipfile.ZipFile(tmp_path / "loose.zip", "w") as archive:
        archive.write(COLLINS, "IMG_1.jpg")
    enroll_files(page, "Eileen", [tmp_path / "loose.zip"])
    expect_people(page, ["<i>Amazing Grace", "Eileen"])
    click_button(page, "Export the gallery")
    expect_state(page, "export", "result")
    export_path = download_file(page, page.locator("#gallery-download")).rename(
        tmp_path / "export.zip"
    )
    enroll_files(page, "", [export_path])
    expect(page.locator("#enrollment-status")).to_contain_text("Already enrolled: 2 photos")
    expect(page.locator("#gallery-download")).to_be_disabled()

    other_page.bring_to_front()
    other_page.locator("#recognition-examples button").first.click()
    expect(other_page.locator("#recognition-result h3")).to_have_text("Grace Hopper")
    other_page.get_by_label("Name", exact=True).fill("Admiral")
    click_button(other_page, "Enrol")
    expect_people(other_page, ["Admiral"])


def test_gallery_survives_a_reload_and_its_loss_is_announced(open_tab, server):
    page = open_tab("recognition")
    enroll_files(page, "Admiral", [HOPPER])
    expect_people(page, ["Admiral"])
    page.reload()
    expect_people(page, ["Admiral"])
    wait_for_panels(page)

    assert "Admiral" in repr(
        [vars(state) for state in server.app.blocks.state_holder.session_data.values()]
    )

    def expire_sessions():  # a request in flight recreates its session
        server.app.delete_expired_data(time.time())
        return not server.app.blocks.state_holder.session_data

    wait_until(expire_sessions, page)
    click_button(page, "Export the gallery")
    expect(page.locator("#gallery-status")).to_contain_text("Your gallery is gone")
    expect_people(page, ["Eileen Collins", "Grace Hopper"])
    expect(page.locator("#gallery-download")).to_be_disabled()

    enroll_files(page, "Admiral", [HOPPER])
    expect_people(page, ["Admiral"])
    wait_for_panels(page)
    server.restart()
    expect(page.locator("#restart-notice")).to_contain_text("The server was restarted")
    expect(page.locator("#gallery-status")).to_contain_text("Your gallery is gone")
    expect_people(page, ["Eileen Collins", "Grace Hopper"])


def test_every_tab_fits_a_phone_and_reveals_its_result(open_tab, fast_methods):
    page = open_tab("removal", PHONE_VIEWPORT)
    result_ids = ("removal-face-view", "unet-overlay", "preprocessing-grid", "recognition-result")
    for (name, title), result_id in zip(TAB_NAMES.items(), result_ids, strict=True):
        tab = page.get_by_role("tab", name=title)
        tab.click()
        expect(tab).to_be_in_viewport(ratio=1)
        page.locator(f"#{name}-examples button").first.click()
        expect(page.locator(f"#{result_id} img").first).to_be_in_viewport()
        wait_for_panels(page)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]
        clipped_texts = page.locator(
            ":is(label, button:not(.label-wrap), .label-wrap > :first-child, td):visible"
        ).evaluate_all(
            """elements => elements
                .filter(e => e.clientWidth > 1 && e.scrollWidth > e.clientWidth + 1
                    || e.getBoundingClientRect().right > innerWidth)
                .map(e => e.innerText).filter(Boolean)"""
        )
        assert clipped_texts == []


@pytest.mark.parametrize("has_user_input", [False, True])
def test_user_input_cancels_the_scroll_to_a_result(open_tab, create_gate, has_user_input):
    page = open_tab("removal", PHONE_VIEWPORT)
    page.evaluate("() => { Element.prototype.scrollIntoView = () => window.scrollCount++ }")
    gate = create_gate(removal_job, "remove_glasses")
    page.locator("#removal-examples button").first.click()
    gate.wait_for_job(page)
    page.evaluate(
        """async (hasUserInput) => {
            await new Promise((resolve) => setTimeout(resolve, 100)); // after the first scroll
            scrollTo(0, 0);
            window.scrollCount = 0;
            const status = document.querySelector("#removal-status");
            window.isSettled = new Promise((resolve) => new MutationObserver(() => {
                if (status.dataset.state !== "result") return;
                if (hasUserInput) dispatchEvent(new Event("wheel"));
                setTimeout(resolve, 400); // after the scroll's timer, which is shorter
            }).observe(status, { attributes: true }));
        }""",
        has_user_input,
    )
    gate.open()
    assert page.evaluate("isSettled.then(() => scrollCount)") == (not has_user_input)
