# ruff: noqa: F811
import shutil
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import httpx
import numpy as np
import PIL.Image
import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from ui_harness import TIMEOUT_SECONDS, server, wait_until  # noqa: F401

import rgdm
from rgdm.evaluation.serving import run_load_test
from rgdm.pipelines.enrollment import enroll_images
from rgdm.preprocessing.image_io import read_image
from rgdm.recognition.gallery import Gallery
from rgdm.utils.resources import EXAMPLES_DIRECTORY

HOPPER = EXAMPLES_DIRECTORY / "hopper.jpg"


@pytest.fixture(scope="module")
def create_client(server, tmp_path_factory):
    clients, download_directory = [], tmp_path_factory.mktemp("downloads")

    def connect_client():
        clients.append(
            Client(
                server.url,
                verbose=False,
                download_files=download_directory,
                analytics_enabled=False,
            )
        )
        return clients[-1]

    yield connect_client
    for client in clients:
        client.close()


@pytest.fixture(scope="module")
def client(create_client):
    return create_client()


def test_remove_endpoint_matches_the_python_api(client):
    path, record = client.predict(handle_file(HOPPER), seed=1, api_name="/remove")
    expected = rgdm.remove_glasses(HOPPER, seed=1)
    assert record == expected.as_json()
    assert np.array_equal(read_image(path).rgb, expected.image)
    path, record = client.predict(
        handle_file(EXAMPLES_DIRECTORY / "collins-sunglasses.jpg"),
        format="tiff",
        reference=[handle_file(EXAMPLES_DIRECTORY / "collins.jpg")],
        api_name="/remove",
    )
    assert PIL.Image.open(path).format == "TIFF"
    assert record["faces"][0]["eyes_from_reference"]


def test_endpoints_keep_their_parameters(client):
    parameters = {
        name: [parameter["parameter_name"] for parameter in endpoint["parameters"]]
        for name, endpoint in client.view_api(return_format="dict")["named_endpoints"].items()
    }
    assert parameters == {
        "/remove": ["photo", "mode", "landmarks", "steps", "seed", "format", "reference"],
        "/segment": ["photo", "model"],
        "/preprocess": ["photo", "method"],
        "/recognize": ["photo", "gallery", "method", "aligned"],
    }


def test_concurrent_clients_get_their_own_results(app):
    requests = [("/remove", HOPPER, {"mode": "paper", "seed": seed}) for seed in range(3)]
    requests.append(("/segment", EXAMPLES_DIRECTORY / "collins-mask.jpg", {}))
    assert run_load_test(app, requests, clients=6, requests_each=2)[0] == {True: 12}


def test_other_tabs_have_endpoints(client, tmp_path, hopper, collins):
    photo = handle_file(HOPPER)
    assert client.predict(photo, api_name="/segment")[1]["faces"][0]["glasses"]
    assert client.predict(photo, method="sqi", api_name="/preprocess")[1]["method"] == "sqi"
    gallery = enroll_images(enroll_images(Gallery(), "Grace", [hopper]), "Eileen", [collins])
    gallery.export(tmp_path / "people.zip")
    record = client.predict(photo, handle_file(tmp_path / "people.zip"), api_name="/recognize")
    assert record["person"] == "Grace"


def test_cancel_stops_only_that_job(client, create_client, server):
    running_jobs, waiting_jobs = server.scheduler.running_jobs, server.scheduler.waiting_jobs
    long_request = client.submit(handle_file(HOPPER), steps=250, api_name="/remove")
    wait_until(lambda: any(job.progress[1] == "Denoising" for job in list(running_jobs)))
    [long_job] = running_jobs
    next_request = client.submit(handle_file(HOPPER), steps=1, api_name="/remove")
    wait_until(lambda: waiting_jobs)
    assert running_jobs == [long_job]  # the second worker is kept for other visitors
    assert create_client().predict(handle_file(HOPPER), api_name="/segment")[1]["faces"]
    long_request.cancel()
    assert next_request.result(TIMEOUT_SECONDS)[1]["status"] == "removed"
    assert long_job.progress[0] < 0.9


def test_requests_over_a_limit_are_refused(client, tmp_path):
    with pytest.raises(AppError, match="from 1 to 250"):
        client.predict(handle_file(HOPPER), steps=10**6, api_name="/remove")
    portrait = read_image(EXAMPLES_DIRECTORY / "collins-glasses.jpg").rgb
    PIL.Image.fromarray(np.tile(portrait[:200, 60:220], (3, 4, 1))).save(tmp_path / "crowd.png")
    with pytest.raises(AppError, match="12 faces is 3,000 passes"):
        client.predict(handle_file(tmp_path / "crowd.png"), steps=250, api_name="/remove")


def test_server_fetches_no_url(client):
    requested_paths = []

    class RecordingHandler(SimpleHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)

    with HTTPServer(("127.0.0.1", 0), RecordingHandler) as file_server:
        threading.Thread(target=file_server.serve_forever, args=[0.02], daemon=True).start()
        url = f"http://127.0.0.1:{file_server.server_port}/a.png"
        with pytest.raises(AppError, match="fetches no URLs"):
            client.predict(handle_file(url), api_name="/remove")
        file_server.shutdown()
    assert requested_paths == []


def test_server_reads_no_path_outside_of_its_uploads(server, tmp_path):
    private_path = shutil.copy(HOPPER, tmp_path / "private.jpg")
    file = {"path": str(private_path), "meta": {"_type": "gradio.FileData"}}
    with httpx.Client(base_url=f"{server.url}/gradio_api", trust_env=False) as http:
        assert http.get(f"/file={private_path}").status_code == 403
        event_id = http.post("/call/segment", json={"data": [file, "unet"]}).json()["event_id"]
        assert "event: error" in http.get(f"/call/segment/{event_id}").text
