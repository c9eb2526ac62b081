import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from huggingface_hub import constants

from rgdm.preprocessing.errors import ModelError
from rgdm.registry import Registry
from rgdm.utils.resources import WEIGHTS_DIRECTORY

MAIN_COMMIT, V1_COMMIT, NEW_COMMIT = (digit * 40 for digit in "abc")


class MockHubHandler(BaseHTTPRequestHandler):
    """Serves the bundled weights, except the refiner, as `lab/rgdm`, and accepts `lab`'s uploads.

    The account is a free one: a Space must be on ZeroGPU.
    """

    def do_HEAD(self):
        self.server.request_paths.append(self.path)
        is_api = self.path.startswith("/api/models/")
        owner, name, *rest = self.path.removeprefix("/api/models")[1:].split("/", 4)
        revision = rest[1] if rest else "main"
        commit = self.server.refs.get(revision, revision)
        if (owner, name) != ("lab", "rgdm") or commit not in (MAIN_COMMIT, V1_COMMIT, NEW_COMMIT):
            return self.send_body(401 if owner == "private" else 404)
        if is_api:
            return self.send_body(200, json.dumps({"id": "lab/rgdm", "sha": commit}).encode())
        if rest[2].startswith("refiner/"):
            return self.send_body(404, X_Repo_Commit=commit, X_Error_Code="EntryNotFound")
        body = (WEIGHTS_DIRECTORY / rest[2]).read_bytes()
        return self.send_body(200, body, X_Repo_Commit=commit, ETag=f'"{len(body)}"')

    do_GET = do_HEAD

    def do_POST(self):
        lines = self.rfile.read(int(self.headers["Content-Length"])).splitlines()
        request, *operations = map(json.loads, lines)
        url, response = f"{constants.ENDPOINT}/lab/new", {}
        if self.path.endswith("/create"):
            if request["organization"] != "lab":
                return self.send_body(401)
            if request.get("type") == "space" and request.get("hardware") != "zero-a10g":
                return self.send_body(402)
            self.server.create_request, response = request, {"url": url}
        elif "/preupload/" in self.path:
            modes = {"uploadMode": "regular", "shouldIgnore": False}
            response = {"files": [{"path": file["path"], **modes} for file in request["files"]]}
        elif "/commit/" in self.path:
            for file in (operation["value"] for operation in operations):
                self.server.uploads[file["path"]] = base64.b64decode(file["content"])
            response = {"commitUrl": f"{url}/commit/{NEW_COMMIT}", "commitOid": NEW_COMMIT}
        return self.send_body(200, json.dumps(response).encode())

    def send_body(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: self.server.max_body_bytes])

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.request_paths, server.uploads, server.max_body_bytes = [], {}, None
        server.refs = {"main": MAIN_COMMIT, "v1": V1_COMMIT}
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("HF_TOKEN", "hf_mock")
        yield server
        server.shutdown()


def assert_equal_weights(actual, expected):
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_model_is_downloaded_once_at_its_revision(hub, registry, monkeypatch):
    monkeypatch.setenv("RGDM_WEIGHTS", "lab/rgdm@v1")
    assert_equal_weights(Registry().get_detector(), registry.get_detector())
    assert hub.request_paths[0].endswith("/revision/v1")
    assert all(f"/{V1_COMMIT}/detector/" in path for path in hub.request_paths[1:])
    hub.request_paths.clear()
    Registry().get_detector()
    assert hub.request_paths == []


def test_all_models_and_the_fingerprint_use_one_commit(hub, tmp_path):
    registry = Registry("lab/rgdm")
    fingerprint = registry.get_fingerprint()
    hub.refs["main"] = NEW_COMMIT
    (tmp_path / "cache/models--lab--rgdm/refs/main").write_text(NEW_COMMIT)  # as `hf download` does
    assert registry.get_model_directory("cnn-dog").parent.name == MAIN_COMMIT
    assert Registry("lab/rgdm").get_model_directory("cnn-dog").parent.name == NEW_COMMIT
    assert registry.get_fingerprint() == fingerprint != Registry("lab/rgdm").get_fingerprint()


def test_model_missing_from_the_repository_is_the_bundled_one(hub, caplog):
    for _ in range(2):
        hub.request_paths.clear()
        assert Registry("lab/rgdm").get_model_directory("refiner") == WEIGHTS_DIRECTORY / "refiner"
    assert hub.request_paths == []
    assert "lab/rgdm has no refiner" in caplog.text


@pytest.mark.parametrize("source", ["private/rgdm", "lab/other", "lab/rgdm@v9"])
def test_hub_errors_name_the_repository(hub, source):
    with pytest.raises(ModelError, match=source.split("@")[0]):
        Registry(source).get_detector()


def test_unavailable_sam_names_its_repository(hub):
    with pytest.raises(ModelError, match="sam-vit-base"):
        Registry().get_sam()


def test_truncated_download_fails_and_is_not_cached(hub, registry, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)  # the client's delay between retries
    hub.max_body_bytes = 50_000
    with pytest.raises(ModelError, match="could not be downloaded"):
        Registry("lab/rgdm").get_detector()
    hub.max_body_bytes = None
    assert_equal_weights(Registry("lab/rgdm").get_detector(), registry.get_detector())


@pytest.mark.parametrize("kind", ["weights", "space"])
def test_upload_is_private_and_equals_the_export(hub, rgdm, tmp_path, kind):
    assert rgdm("publish", kind, "lab/new")[0] == 0
    assert hub.create_request["visibility"] == "private"
    directory = tmp_path / "export"
    rgdm("publish", kind, "--to", directory)
    assert hub.uploads == {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["weights", "others/new"], "hf auth login"),
        (["space", "lab/new", "--hardware", "cpu-basic"], "paid plan"),
        (["space", "lab/new", "--hardware", "abacus"], "must be one of"),
    ],
)
def test_rejected_upload_names_its_remedy(hub, rgdm, arguments, message):
    status, _, stderr = rgdm("publish", *arguments)
    assert (status, message in stderr, hub.uploads) == (1, True, {})
    assert ("hf auth login" in stderr) == (message == "hf auth login")
