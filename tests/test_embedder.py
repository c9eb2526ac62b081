"""The embedder's training data and task, and the SFace adapter."""

import json
from collections import defaultdict

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rgdm.data.batch_augmentation import blend_faces, crop_with_jitter
from rgdm.data.identity_examples import load_identity_faces, render_occlusion_layer, split_dev_faces
from rgdm.data.synthesis.face_masks import render_face_mask
from rgdm.models.embedder import FaceEmbedder
from rgdm.models.serialization import read_step_count, save_model
from rgdm.pipelines.enrollment import HEAD_LANDMARKS, HEAD_TEMPLATE
from rgdm.preprocessing.errors import ModelError
from rgdm.registry import Registry
from rgdm.training.runner import train_model
from rgdm.training.tasks.embedder import compute_cosface_loss, compute_pair_loss
from rgdm.utils.resources import EXAMPLES_DIRECTORY, WEIGHTS_DIRECTORY


@given(st.integers(0, 1000))
@settings(max_examples=5)
def test_occlusion_layer_reproduces_renderer(seed):
    def render(image, landmarks, rng):
        return render_face_mask(image, landmarks, rng)[0]

    image = np.random.default_rng(seed).integers(40, 191, (160, 160, 3), np.uint8)
    gain, offset = np.dsplit(render_occlusion_layer(render, HEAD_LANDMARKS, seed), 2)
    expected = render(image, HEAD_LANDMARKS, np.random.default_rng(seed))
    assert np.abs(gain * image + 255 * offset - expected).mean() < 1


def test_jittered_crops_are_centered_on_target_template():
    torch.manual_seed(0)
    template, images = FaceEmbedder(96, 128, 8).template, torch.zeros(64, 3, 160, 160)
    images[..., 57:63, 77:83] = 1  # between the eyes
    crops = crop_with_jitter(images, HEAD_TEMPLATE, template)
    center = torch.nonzero(crops[:, 0] > 0.5)[:, 1:].float().mean(dim=0) + 0.5
    assert center.tolist() == pytest.approx([template.eye_y, template.width / 2], abs=0.7)


@given(st.integers(0, 1000))
@settings(max_examples=10)
def test_blended_faces_are_spliced_between_eyes_and_mouth_or_averaged(seed):
    torch.manual_seed(seed)
    first, second = torch.rand(2, 2, 3, 160, 160)
    spliced, averaged = blend_faces(first, second, torch.tensor([True, False]), HEAD_TEMPLATE)
    eye_y, mouth_y = HEAD_LANDMARKS[[0, 3], 1].astype(int)
    assert torch.equal(spliced[:, : eye_y + 1], first[0, :, : eye_y + 1])
    assert torch.equal(spliced[:, mouth_y:], second[0, :, mouth_y:])
    assert torch.allclose(averaged, (first[1] + second[1]) / 2)


def test_blended_identity_targets_the_midpoint_of_its_class_centers():
    centers, labels = torch.eye(3), torch.tensor([[0, 1]])
    midpoint = torch.nn.functional.normalize(centers[:1] + centers[1:2])
    at_midpoint, at_parent, at_other = (
        compute_cosface_loss(embedding, labels, centers)
        for embedding in (midpoint, centers[:1], centers[2:])
    )
    assert at_midpoint < at_parent < 0.01 < at_other


def test_pairs_that_share_an_identity_are_no_negatives():
    embeddings = torch.eye(2)[[0, 0, 0, 0]]
    shared, disjoint = (
        compute_pair_loss(embeddings, torch.tensor([[0, 1], other]).repeat_interleave(2, dim=0))
        for other in ([1, 2], [2, 2])
    )
    assert shared == 0
    assert disjoint == pytest.approx(np.log(3))


def test_training_calibration_and_evaluation_identities_are_disjoint(data):
    splits = load_identity_faces(data, "train"), *split_dev_faces(load_identity_faces(data, "dev"))
    identities = [{face.identity for face in faces} for faces in splits]
    assert sum(map(len, identities)) == len(set.union(*identities))


@pytest.fixture
def five_identities(data, tmp_path):
    header, *rows = (data / "celeba.csv").read_text().splitlines()
    rows_by_identity = defaultdict(list)
    for row in rows:
        _, split, identity, *_ = row.split(",")
        rows_by_identity[split, identity].append(row)
    selected = []
    for split in ("train", "dev"):
        groups = [group for key, group in rows_by_identity.items() if key[0] == split]
        selected += [row for group in groups[:5] for row in group[:3]]
    (tmp_path / "celeba.csv").write_text("\n".join([header, *selected]))
    (tmp_path / "celeba").symlink_to(data / "celeba")
    return tmp_path


def train_embedder(directory, start_from, step_count):
    """Return the CosFace loss of every ten steps."""
    step_count += round(read_step_count(start_from / "embedder"), -1)
    output_directory = train_model(
        "embedder", directory, directory, step_count, 8, save_interval=10, start_from=start_from
    )
    lines = (output_directory / "log.jsonl").read_text().splitlines()
    return [json.loads(line)["cosface_loss"] for line in lines]


def test_training_reduces_loss(five_identities):
    torch.manual_seed(0)
    config, start_from = (
        {"width": 32, "height": 32, "embedding_size": 16},
        five_identities / "start",
    )
    save_model(FaceEmbedder(**config), start_from / "embedder", "embedder", config, {"steps": 0})
    first, *_, last = train_embedder(five_identities, start_from, 60)
    assert last < first - 1


def test_continued_training_starts_from_fitting_centers_and_calibrates(five_identities):
    assert max(train_embedder(five_identities, WEIGHTS_DIRECTORY, 10)) < 4  # random centers give 8
    trained, bundled = (Registry(weights).get_embedder() for weights in (five_identities, None))
    assert trained.impostor_tails != bundled.impostor_tails


def write_onnx_model(path, operators):
    """Write a model with SFace's input that applies (operator, attributes) pairs in order."""
    names = ["data", *map(str, range(len(operators)))]
    nodes = [
        onnx.helper.make_node(operator, [names[index]], [names[index + 1]], **attributes)
        for index, (operator, attributes) in enumerate(operators)
    ]
    inputs, outputs = (
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("data", [1, 3, 112, 112]), (names[-1], None))
    )
    graph = onnx.helper.make_graph(nodes, "embedder", inputs, outputs)
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 11)]), path)
    return path


POOLING = "AveragePool", {"kernel_shape": [16, 16], "strides": [16, 16]}


def test_sface_adapter_passes_aligned_rgb_crop(tmp_path, collins):
    path = write_onnx_model(tmp_path / "model.onnx", [POOLING, ("Flatten", {})])
    embedder = Registry(embedder=path).get_embedder()
    images = collins, np.rot90(collins), np.full_like(collins, (255, 0, 0))
    rotated_landmarks = np.column_stack([HEAD_LANDMARKS[:, 1], 319 - HEAD_LANDMARKS[:, 0]])
    upright, rotated, red = embedder.embed_faces(
        images, [HEAD_LANDMARKS, rotated_landmarks, HEAD_LANDMARKS]
    )
    assert np.allclose(upright, rotated, atol=1e-3)
    assert np.linalg.norm(red[:49]) == pytest.approx(1)
    assert embedder.get_threshold(1000, 1) > embedder.get_threshold(3, 1) == 0.363


def test_recognize_command_uses_onnx_embedder(rgdm, tmp_path):
    path = write_onnx_model(tmp_path / "model.onnx", [POOLING, ("Flatten", {})])
    for name in ("hopper.jpg", "collins.jpg"):
        (tmp_path / name).write_bytes((EXAMPLES_DIRECTORY / name).read_bytes())
    query = EXAMPLES_DIRECTORY / "collins-glasses.jpg"
    _, [record], _ = rgdm("recognize", query, "--gallery", tmp_path, "--embedder", path, "--json")
    assert record["ranking"][0]["person"] == "collins"
    assert record["ranking"][1]["score"] > 0.7  # pooled pixels are all positive


def test_invalid_onnx_embedder_raises_model_error(tmp_path):
    (tmp_path / "text.onnx").write_text("text")
    write_onnx_model(tmp_path / "maps.onnx", [POOLING])
    for name in ("missing.onnx", "text.onnx", "maps.onnx"):
        with pytest.raises(ModelError, match=name):
            Registry(embedder=tmp_path / name).get_embedder()
