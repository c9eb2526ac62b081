"""An app served inside the test process, so that tests can hold its jobs at a gate."""

import shutil
import socket
import threading
import time
from contextlib import ExitStack

import pytest
from conftest import need
from playwright.sync_api import expect, sync_playwright

from rgdm.ui.app import start_server

TIMEOUT_SECONDS = 60
TAB_NAMES = {
    "removal": "Glasses removal",
    "segmentation": "Mask segmentation",
    "preprocessing": "Preprocessing comparison",
    "recognition": "Recognition",
}

expect.set_options(timeout=1000 * TIMEOUT_SECONDS)


def wait_until(condition, page=None):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        page.wait_for_timeout(20) if page else time.sleep(0.02)


class LocalServer:
    """Can be restarted on the same port."""

    def __init__(self, registry):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self._registry, self._exit_stack = registry, ExitStack()
        self.url = f"http://127.0.0.1:{self._port}"
        self.restart()

    def restart(self):
        self.stop()
        self.app = self._exit_stack.enter_context(
            start_server(self._registry, "127.0.0.1", self._port)
        )
        self.scheduler = self.app.context.scheduler

    def stop(self):
        self._exit_stack.close()

    def wait_until_idle(self):
        wait_until(lambda: not self.scheduler.running_jobs and not self.scheduler.waiting_jobs)


class Gate:
    """Wraps a function so that, while the gate is closed, its result is withheld.

    The held job has passed its last cancellation point, so on `open` it delivers a late result.
    """

    def __init__(self, function):
        self._function, self._is_open = function, threading.Event()
        self.is_holding = False
        self.open()

    def wrap(self):
        def call_gated(*args, **kwargs):
            result = self._function(*args, **kwargs)
            if not self._is_open.is_set():
                self.is_holding = True
                assert self._is_open.wait(TIMEOUT_SECONDS)
            return result

        return call_gated

    def close(self):
        self.is_holding = False
        self._is_open.clear()

    def open(self):
        self._is_open.set()

    def wait_for_job(self, page=None):
        wait_until(lambda: self.is_holding, page)


@pytest.fixture(scope="module")
def server(registry):
    local_server = LocalServer(registry)
    yield local_server
    local_server.stop()


@pytest.fixture
def create_gate(monkeypatch):
    """Returns a function that puts a closed gate on an attribute of a module or class."""
    gates = []

    def install_gate(owner, name):
        gates.append(gate := Gate(getattr(owner, name)))
        monkeypatch.setattr(owner, name, gate.wrap())
        gate.close()
        return gate

    yield install_gate
    for gate in gates:
        gate.open()


@pytest.fixture(scope="module")
def browser_context():
    """Pages share its HTTP cache, but each has a session of its own."""
    need(shutil.which("chromium"), "chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--enable-unsafe-swiftshader"]
        )
        context = browser.new_context(viewport={"width": 1280, "height": 1000})
        context.set_default_timeout(1000 * TIMEOUT_SECONDS)
        yield context
        browser.close()


@pytest.fixture
def open_tab(browser_context, server):
    """Opens a tab as a new visitor. No request may leave the server, and no toast may appear."""
    request_urls, pages = [], []

    def open_page(name, viewport_size=None):
        pages.append(page := browser_context.new_page())
        if viewport_size:
            page.set_viewport_size(viewport_size)
        page.on("request", lambda request: request_urls.append(request.url))
        page.goto(server.url)
        page.wait_for_function("JSON.parse(sessionStorage.rgdm ?? '{}').appId")
        page.get_by_role("tab", name=TAB_NAMES[name]).click()
        expect(page.locator(f"#{name}-photo")).to_be_visible()
        return page

    yield open_page
    toasts = []
    for page in pages:
        if not page.is_closed():
            toasts += page.locator(".toast-body").all_inner_texts()
            page.close()
    assert toasts == []
    assert [url for url in request_urls if not url.startswith((server.url, "blob:", "data:"))] == []


def upload_file(page, element_id, path):
    page.locator(f"#{element_id} input[type=file]").set_input_files(path)


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def fill_slider(page, label, value):
    field = page.get_by_label(f"number input for {label}")
    expect(field).to_be_visible()
    # Gradio resets a value that is entered while the accordion around it is still mounting.
    page.evaluate(
        "new Promise((resolve) => requestAnimationFrame(() => requestIdleCallback(resolve)))"
    )
    field.fill(str(value))
    expect(field).to_have_value(str(value))


def expect_state(page, panel_name, state):
    expect(page.locator(f"#{panel_name}-status")).to_have_attribute("data-state", state)


def wait_for_panels(page):
    expect(page.locator(".panel-status[data-state=busy]")).to_have_count(0)


def download_file(page, locator):
    with page.expect_download() as download:
        locator.click()
    return download.value.path()
