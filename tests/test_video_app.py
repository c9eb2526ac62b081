"""The app's section for clips, in Chromium."""

# ruff: noqa: F811
import cv2
import numpy as np
from playwright.sync_api import expect
from ui_harness import (  # noqa: F401
    browser_context,
    click_button,
    create_gate,
    download_file,
    expect_state,
    open_tab,
    server,
    upload_file,
)

from rgdm.evaluation.video_clips import write_test_clip
from rgdm.pipelines.video.propagation import EditPropagator
from rgdm.preprocessing.clip_io import open_clip


def test_clip_is_stopped_rerun_played_and_downloaded(
    open_tab, server, create_gate, hopper, tmp_path
):
    image = cv2.resize(hopper[:400, 60:460], (160, 160), interpolation=cv2.INTER_AREA)
    write_test_clip([np.roll(image, index, axis=1) for index in range(3)], tmp_path / "a.mp4")
    page = open_tab("removal")
    page.get_by_role("button", name="Video or animation").click()
    gate = create_gate(EditPropagator, "render")
    upload_file(page, "video-clip", tmp_path / "a.mp4")
    gate.wait_for_job(page)
    expect(page.locator("#video-status")).to_contain_text("Editing 3 frames")
    click_button(page, "Stop")
    expect_state(page, "video", "stopped")
    gate.open()
    server.wait_until_idle()
    assert not [
        *server.app.upload_directory.rglob("*.partial"),
        *server.app.upload_directory.rglob("*-no-glasses*"),
    ]

    click_button(page, "Process the clip")
    expect(page.locator("#video-status")).to_contain_text("Glasses removed.")
    expect(page.locator("#video-player video")).to_have_js_property("videoWidth", 320)
    assert open_clip(download_file(page, page.locator("#video-download"))).frame_count == 3
