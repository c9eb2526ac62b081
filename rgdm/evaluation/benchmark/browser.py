"""Times the removal tab in Chromium, until its images are decoded and visible."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from playwright.sync_api import Browser, BrowserContext, Page, sync_playwright

VIEWPORT_WIDTH, VIEWPORT_HEIGHT = 1280, 2400  # the whole tab, so that nothing has to scroll
TIMEOUT_MILLISECONDS, POLL_MILLISECONDS = 120_000, 25
UPLOAD_SELECTOR = "#removal-photo input[type=file]"
RESULT_SELECTOR, ABLATION_SELECTOR = "#removal-result img", "#ablation img"
RESULT_IMAGE_COUNT, ABLATION_IMAGE_COUNT = 2, 4  # before and after; input, mask and both arms
# Returns the source of the image at `count`, once that many are shown and it is not `previous`.
WAIT_SCRIPT = """([selector, count, previous]) => {
    const images = [...document.querySelectorAll(selector)]
        .filter((image) => image.complete && image.naturalWidth && image.checkVisibility());
    return images.length >= count && images[count - 1].src !== previous && images[count - 1].src;
}"""
CLICK_POSITION = 0.35, 0.4  # near the left eye, as fractions of the first ablation image


class UploadTimes(NamedTuple):
    """In seconds."""

    upload_to_result: float
    upload_to_ablation: float
    click_to_ablation: float


def has_chromium() -> bool:
    return shutil.which("chromium") is not None


@contextmanager
def launch_browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def create_context(browser: Browser) -> BrowserContext:
    """Return a context with an empty cache. Each of its pages is a new visitor."""
    context = browser.new_context(viewport={"width": VIEWPORT_WIDTH, "height": VIEWPORT_HEIGHT})
    context.set_default_timeout(TIMEOUT_MILLISECONDS)
    return context


def load_app(page: Page, url: str) -> None:
    """Open the app, and wait until it accepts a photo."""
    page.goto(url, wait_until="commit")
    page.wait_for_function(
        "(selector) => document.querySelector(selector)",
        arg=UPLOAD_SELECTOR,
        polling=POLL_MILLISECONDS,
    )


def time_upload(page: Page, path: Path) -> UploadTimes:
    """Upload `path` on a page of `load_app`, then move an eye point in the ablation."""
    start_time = time.perf_counter()
    page.locator(UPLOAD_SELECTOR).first.set_input_files(path)
    _wait_for_images(page, RESULT_SELECTOR, RESULT_IMAGE_COUNT)
    result_seconds = time.perf_counter() - start_time
    source = _wait_for_images(page, ABLATION_SELECTOR, ABLATION_IMAGE_COUNT)
    ablation_seconds = time.perf_counter() - start_time

    image = page.locator(ABLATION_SELECTOR).first
    image.scroll_into_view_if_needed()
    x, y, width, height = image.evaluate(
        "(image) => { const box = image.getBoundingClientRect();"
        "return [box.x, box.y, box.width, box.height]; }"
    )
    start_time = time.perf_counter()
    page.mouse.click(x + CLICK_POSITION[0] * width, y + CLICK_POSITION[1] * height)
    _wait_for_images(page, ABLATION_SELECTOR, ABLATION_IMAGE_COUNT, source)
    return UploadTimes(result_seconds, ablation_seconds, time.perf_counter() - start_time)


def _wait_for_images(page: Page, selector: str, count: int, previous_source: str = "") -> str:
    handle = page.wait_for_function(
        WAIT_SCRIPT, arg=[selector, count, previous_source], polling=POLL_MILLISECONDS
    )
    return str(handle.json_value())
