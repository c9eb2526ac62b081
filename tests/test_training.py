import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from released_weights import extract_weights
from safetensors.torch import load_file

from rgdm import remove_glasses
from rgdm.models.denoiser import Denoiser
from rgdm.models.serialization import (
    load_model,
    read_model_description,
    read_step_count,
    save_model,
)
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.image_io import ImageData, write_image
from rgdm.registry import Registry
from rgdm.training import trainer
from rgdm.training.data_loading import iterate_batches
from rgdm.training.inpainting_batch import create_batch
from rgdm.training.runner import train_model
from rgdm.training.tasks import inpainting, paper
from rgdm.training.tasks.base import TaskContext
from rgdm.training.tasks.denoiser import DenoiserTask, LargeDenoiserTask, estimate_original_sample
from rgdm.training.tasks.label_cnn import LabelCnnTask
from rgdm.utils.resources import WEIGHTS_DIRECTORY

COLLINS_LANDMARKS = np.array([[140.0, 101], [183, 104], [160, 127], [138, 141], [181, 143]])
CPU_REGISTRY = Registry(device="cpu")


@pytest.fixture(autouse=True)
def use_small_sample_grids(monkeypatch):
    monkeypatch.setattr(inpainting, "DEV_EXAMPLE_COUNT", 1)


def read_log(model_directory):
    return [json.loads(line) for line in (model_directory / "log.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    "name", ["detector", "segmenter", "refiner", "trace-remover", "eye-restorer", "cnn-dog"]
)
def test_trained_weights_load_through_the_registry(training_data, tmp_path, name):
    train_model(name, training_data, tmp_path, steps=2, batch_size=2 if name == "refiner" else 10)
    registry = Registry(tmp_path)
    assert registry.get_model_directory(name) == tmp_path / name
    getter_name = f"get_{name.replace('-', '_')}"
    network = (
        registry.get_label_cnn("dog") if name == "cnn-dog" else getattr(registry, getter_name)()
    )
    assert all(weight.isfinite().all() for weight in network.parameters())
    assert (tmp_path / "checkpoints" / name / "samples-000002.png").is_file()


def test_denoiser_loss_decreases(training_data, tmp_path, monkeypatch):
    monkeypatch.setitem(DenoiserTask.default_config, "widths", [32, 32, 32, 32])
    task = DenoiserTask(TaskContext(training_data, tmp_path / "denoiser"))
    task.batch_size = 3
    batch = task.sample_batch(np.random.default_rng(0), 0)
    task.sample_batch = lambda rng, progress: batch
    options = trainer.TrainingOptions(step_count=18, save_interval=6)
    trainer.train(task, options, tmp_path / "denoiser", None, torch.device("cpu"))
    first, _, last = read_log(tmp_path / "denoiser")
    assert last["pixels"] < 0.7 * first["pixels"]
    assert last["resnet"] < first["resnet"]


def test_distillation_loss_counts_only_real_pixels_without_a_target(training_data, tmp_path):
    task = DenoiserTask(TaskContext(training_data, tmp_path / "denoiser", CPU_REGISTRY))
    task.batch_size = 4
    batch = create_batch(task.sample_batch(np.random.default_rng(0), 0), torch.device("cpu"))
    assert task.real_count == 1
    estimate = estimate_original_sample(task.teacher, batch.conditioning)

    def compute_loss(change):
        return task.compute_distillation_loss(estimate + change, batch)

    is_synthetic = (torch.arange(4) < 3).view(-1, 1, 1, 1)
    assert compute_loss(0.5 * (is_synthetic | (batch.loss_weight > 0))) == 0
    assert compute_loss(0.02) == 0
    assert compute_loss(0.2) > 0.01


def test_resumed_run_equals_uninterrupted_run(training_data, tmp_path, monkeypatch):
    def train(name):
        directory = train_model(
            "denoiser", training_data, tmp_path / name, 4, 2, save_interval=2, registry=CPU_REGISTRY
        )
        return load_file(directory / "model.safetensors")

    def interrupt(step, *arguments, original=trainer.get_learning_rate_factor):
        if step == 3:
            raise KeyboardInterrupt
        return original(step, *arguments)

    expected = train("uninterrupted")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer, "get_learning_rate_factor", interrupt)
        train("resumed")
    torch.testing.assert_close(train("resumed"), expected, atol=0, rtol=0)
    assert expected["head.weight"].any()


def test_large_preset_trains_weights_that_set_the_pipelines_resolution(
    rgdm, training_data, tmp_path, hopper
):
    options = ["--data", training_data, "-o", tmp_path, "--batch-size=2", "--steps=2"]
    assert rgdm("train", "denoiser", "--preset=large", *options)[0] == 0
    config = read_model_description(tmp_path / "denoiser")["config"]
    assert config.items() >= LargeDenoiserTask.default_config.items()
    assert read_log(tmp_path / "denoiser")[0]["vgg"] > 0
    registry = Registry(tmp_path)
    assert registry.get_denoiser().template.size == (288, 128)
    assert remove_glasses(hopper, registry=registry).faces[0].removed


def test_minutes_end_the_run_and_its_schedule(training_data, tmp_path, monkeypatch):
    factors, seconds = [], iter(range(0, 10_000, 10))

    def record_factor(*arguments, original=trainer.get_learning_rate_factor):
        factors.append(original(*arguments))
        return factors[-1]

    monkeypatch.setattr(trainer, "get_learning_rate_factor", record_factor)
    monkeypatch.setattr(trainer, "monotonic", lambda: next(seconds))
    for _ in range(2):  # a finished run does not continue
        train_model("cnn-he", training_data, tmp_path, batch_size=4, minutes=1)
        assert read_step_count(tmp_path / "cnn-he") == 6
    assert factors[-1] == 0 < factors[0]


def test_training_continues_from_bundled_weights(training_data, tmp_path):
    step_count = read_step_count(WEIGHTS_DIRECTORY / "cnn-dog")
    with pytest.raises(InputError, match=f"had {step_count} steps"):
        train_model("cnn-dog", training_data, tmp_path, start_from=WEIGHTS_DIRECTORY)
    directory = train_model(
        "cnn-dog", training_data, tmp_path, step_count + 2, 4, start_from=WEIGHTS_DIRECTORY
    )
    assert read_step_count(directory) == step_count + 2
    torch.testing.assert_close(
        load_file(directory / "model.safetensors"),
        load_file(WEIGHTS_DIRECTORY / "cnn-dog" / "model.safetensors"),
        atol=0.05,
        rtol=0.05,
    )


def test_progress_of_a_continued_run_starts_at_zero(training_data, tmp_path, monkeypatch):
    fractions = []

    def record_progress(task, batch, progress, original=LabelCnnTask.forward):
        fractions.append(progress)
        return original(task, batch, progress)

    monkeypatch.setattr(LabelCnnTask, "forward", record_progress)
    step_count = read_step_count(WEIGHTS_DIRECTORY / "cnn-dog") + 4
    train_model("cnn-dog", training_data, tmp_path, step_count, 4, start_from=WEIGHTS_DIRECTORY)
    assert fractions == [0, 0.25, 0.5, 0.75]


def test_too_few_steps_are_refused_before_data_is_read(tmp_path):
    with pytest.raises(InputError, match="larger total"):
        train_model("denoiser", tmp_path / "missing", tmp_path, 5, start_from=WEIGHTS_DIRECTORY)


def test_epsilon_weights_are_refused_as_initial_weights(training_data, tmp_path):
    config = {"prediction_type": "epsilon"}
    save_model(Denoiser(**config), tmp_path / "denoiser", "denoiser", config, {})
    with pytest.raises(InputError, match="prediction_type = epsilon"):
        train_model("denoiser", training_data, tmp_path / "runs", 2, start_from=tmp_path)


def test_diverged_run_keeps_its_last_finite_weights(training_data, tmp_path, monkeypatch):
    def diverge(task, batch, progress, original=LabelCnnTask.forward):
        losses = original(task, batch, progress)
        return {name: loss * (np.nan if progress == 0.5 else 1) for name, loss in losses.items()}

    monkeypatch.setattr(LabelCnnTask, "forward", diverge)
    with pytest.raises(RuntimeError, match="non-finite"):
        train_model("cnn-he", training_data, tmp_path, steps=4, batch_size=4, save_interval=2)
    assert read_step_count(tmp_path / "cnn-he") == 2
    tensors = load_file(tmp_path / "cnn-he" / "model.safetensors")
    assert all(tensor.isfinite().all() for tensor in tensors.values())


def test_batches_do_not_depend_on_the_worker_count():
    class RandomTask:
        def sample_batch(self, rng, progress):
            return rng.random(), progress

    def list_batches(worker_count):
        batches = iterate_batches(RandomTask(), range(3, 9), [0], lambda s: s / 9, worker_count)
        return [(seed, *batch) for seed, batch in batches]

    assert list_batches(2) == list_batches(0)
    assert len(set(list_batches(0))) == 6


def test_two_processes_resume_and_train(training_data, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "-m", "rgdm"]
    train_model("cnn-he", training_data, tmp_path, steps=2, batch_size=4, registry=CPU_REGISTRY)
    options = ["--data", training_data, "-o", tmp_path, "--steps=4", "--batch-size=4"]
    subprocess.run([*launcher, "train", "cnn-he", *options, "--device=cpu"], check=True)
    assert [record["step"] for record in read_log(tmp_path / "cnn-he")] == [2, 4]
    assert read_model_description(tmp_path / "cnn-he")["training"]["batch_size"] == 8


def test_paper_preset_trains_weights_for_paper_mode(tmp_path, monkeypatch, collins, hopper):
    monkeypatch.setitem(paper.CONFIG, "widths", [16] * 5)
    image_directory = tmp_path / "img_align_celeba"
    image_directory.mkdir()
    coordinates = " ".join(map(str, (COLLINS_LANDMARKS - [72, -10]).ravel()))
    landmarks, attributes = ["4", "lefteye_x lefteye_y and so on"], ["4", "Bald Eyeglasses"]
    for name in ("1.jpg", "2.jpg", "3.jpg", "4.jpg"):
        write_image(ImageData(np.roll(collins, 10, axis=0)[:218, 72:250]), image_directory / name)
        landmarks.append(f"{name} {coordinates}")
        attributes.append(f"{name} 1 -1")
    (tmp_path / "list_landmarks_align_celeba.txt").write_text("\n".join(landmarks))
    (tmp_path / "list_attr_celeba.txt").write_text("\n".join(attributes))
    train_model("denoiser", tmp_path, tmp_path / "runs", steps=2, batch_size=2, preset="paper")
    registry = Registry(tmp_path / "runs")
    assert registry.get_denoiser().template.size == (256, 256)
    assert remove_glasses(hopper, mode="paper", registry=registry).status == "removed"
    with pytest.raises(InputError, match="only the paper mode"):
        remove_glasses(hopper, registry=registry)


@pytest.fixture(scope="module")
def training_data(data, tmp_path_factory):
    """A subset of the research layout that needs no labels from SAM."""
    directory = tmp_path_factory.mktemp("data")
    for name in ("celeba", "celeba-hq", "celeba-hq-labels", "mask-templates"):
        (directory / name).symlink_to(data / name)
    header, *rows = (data / "celeba.csv").read_text().splitlines()
    rows_without_glasses = [row for row in rows if row.split(",")[3] == "0"]
    (directory / "celeba.csv").write_text("\n".join([header, *rows_without_glasses[:20]]))
    header, *rows = (data / "celeba-hq.csv").read_text().splitlines()
    (directory / "celeba-hq.csv").write_text("\n".join([header, *rows[-60:]]))
    (directory / "scenes").mkdir()
    for path in sorted((data / "scenes").iterdir())[:5]:
        shutil.copyfile(path, directory / "scenes" / path.name)
    return directory


@pytest.mark.parametrize("name", ["segmenter", "denoiser", "refiner"])
def test_training_continues_from_the_first_released_layout(training_data, tmp_path, name):
    initial = extract_weights("dddecf0", tmp_path / "initial")
    step_count = read_step_count(initial / name) + 1
    directory = train_model(name, training_data, tmp_path, step_count, 2, start_from=initial)
    before, after = (
        dict(load_model(path, name).named_parameters()) for path in (initial / name, directory)
    )
    for key, tensor in before.items():
        assert torch.allclose(after[key][tuple(map(slice, tensor.shape))], tensor, atol=0.01)
    assert read_model_description(directory)["format"] == 2
