import json
from pathlib import Path

import numpy as np
import pytest
import torch
from released_weights import extract_weights

from rgdm import Registry, remove_glasses
from rgdm.diffusion.conditioning import Conditioning
from rgdm.models.serialization import load_model, read_model_description, save_model
from rgdm.pipelines.detection import detect_faces
from rgdm.preprocessing.errors import ModelError

# Output values that the code of commit 98fec6a computes from the inputs of `create_inputs`.
EXPECTED_OUTPUTS = json.loads((Path(__file__).parent / "snapshots/format-1.json").read_text())


@pytest.fixture(scope="module", params=["dddecf0", "98fec6a"])
def weights(request, tmp_path_factory):
    return extract_weights(request.param, tmp_path_factory.mktemp("weights") / request.param)


def create_inputs(*channel_counts, size=(64, 144)):
    rng = np.random.default_rng(len(channel_counts))
    return [torch.from_numpy(rng.random((1, count, *size), np.float32)) for count in channel_counts]


def select_values(prediction):
    return torch.cat([tensor.flatten()[::3001] for tensor in prediction[:3]]).tolist()


def test_migrated_networks_compute_the_released_function(weights):
    conditioning = Conditioning(*create_inputs(3, 1, 1, 1, 1))
    sample, detail_weight, detail_gain, noise = create_inputs(3, 1, 1, 1)
    [detail] = create_inputs(3, size=(128, 288))
    denoiser, refiner = (load_model(weights / name, name) for name in ("denoiser", "refiner"))
    predictions = {
        "denoiser": denoiser(sample, torch.tensor([120]), conditioning),
        "refiner": refiner(sample, detail_weight, detail_gain, conditioning, detail, noise),
    }
    for name, prediction in predictions.items():
        expected = EXPECTED_OUTPUTS[weights.name][name]
        assert select_values(prediction) == pytest.approx(expected, abs=2e-3, rel=1e-3)


def test_released_weights_remove_glasses(weights, hopper):
    registry = Registry(weights)
    result = remove_glasses(hopper, registry=registry)
    assert result.status == "removed"
    assert np.abs(result.image - hopper.astype(int))[result.mask].mean() > 3
    if weights.name == "dddecf0":  # its segmenter has no eye heatmap
        [face] = detect_faces(registry.get_detector(), hopper)
        assert np.allclose(result.faces[0].face.eyes, face.eyes)


@pytest.mark.parametrize("name", ["denoiser", "refiner", "segmenter"])
def test_migrated_weights_round_trip_in_the_current_format(weights, tmp_path, name):
    network = load_model(weights / name, name)
    save_model(network, tmp_path, name, read_model_description(weights / name)["config"], {})
    assert read_model_description(tmp_path)["format"] == 2
    reloaded = load_model(tmp_path, name)
    torch.testing.assert_close(reloaded.state_dict(), network.state_dict(), atol=0, rtol=0)


def test_newer_format_is_refused(tmp_path):
    description = {"format": 3, "architecture": "denoiser", "config": {}}
    (tmp_path / "config.json").write_text(json.dumps(description))
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(ModelError, match="its format is 3"):
        load_model(tmp_path, "denoiser")
