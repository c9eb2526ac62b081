"""The CUDA and MPS code paths, run on the CPU, and also on CUDA where it is available."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import rgdm
from rgdm.registry import Registry
from rgdm.training.losses import box_filter
from rgdm.utils import device as device_utils
from rgdm.utils.dynamic_batching import DynamicBatcher

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
DEVICES = ["cpu", pytest.param("cuda", marks=requires_cuda)]


class Extras(NamedTuple):
    negated: torch.Tensor
    unused: None


class WeightAccessRecorder(TorchFunctionMode):
    """Records, for each operation on one of `tensors`, whether `device_lock` was held."""

    def __init__(self, tensors):
        super().__init__()
        self.tensor_ids, self.lock_states = set(map(id, tensors)), set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        is_attribute_access = function.__name__ == "__get__"
        if not is_attribute_access and self.tensor_ids & set(map(id, tree_leaves((args, kwargs)))):
            self.lock_states.add(device_utils.device_lock._is_owned())
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("device", DEVICES)
def test_batched_calls_return_each_callers_rows(device):
    batch_sizes, all_queued = [], threading.Event()

    def forward(rows, extras):
        all_queued.wait()
        batch_sizes.append(len(rows))
        return rows @ torch.eye(2, device=device), extras

    batcher = DynamicBatcher(forward, torch.device(device))
    inputs = [torch.full((count, 2), float(count), device=device) for count in range(1, 7)]
    with ThreadPoolExecutor(6) as executor:
        outputs = executor.map(lambda rows: batcher(rows, extras=Extras(-rows, None)), inputs)
        threading.Timer(0.3, all_queued.set).start()
        for rows, (product, extras) in zip(inputs, outputs, strict=True):
            assert product.dtype == torch.float16
            assert torch.equal(product.float(), rows)
            assert torch.equal(extras.negated, -rows)
    assert (sum(batch_sizes), len(batch_sizes) < 6) == (21, True)


@pytest.mark.parametrize("device", DEVICES)
def test_half_precision_gives_nearly_the_same_image(device, group):
    fp16_registry, image = Registry(device=device), group[:, :320]
    if device == "cpu":
        for name in ("segmenter", "denoiser", "refiner"):
            network = getattr(fp16_registry, f"get_{name}")()
            network.forward = DynamicBatcher(network.forward, fp16_registry.device)
    expected = rgdm.remove_glasses(image, registry=Registry(device="cpu"))
    actual = rgdm.remove_glasses(image, registry=fp16_registry)
    assert cv2.absdiff(actual.image, expected.image)[expected.mask].mean() < 1


def test_serialized_device_uses_weights_only_under_the_lock(monkeypatch, hopper):
    monkeypatch.setattr(device_utils, "SERIALIZED_DEVICE_TYPES", ("cpu",))
    registry = Registry(device="cpu")
    networks = [
        registry.get_detector(),
        registry.get_segmenter(),
        registry.get_denoiser(),
        registry.get_refiner(),
        registry.get_trace_remover(),
        registry.get_eye_restorer(),
        registry.get_label_cnn("dog"),
    ]
    tensors = [
        tensor for network in networks for tensor in (*network.parameters(), *network.buffers())
    ]
    with WeightAccessRecorder(tensors) as recorder:
        assert rgdm.remove_glasses(hopper, steps=1, registry=registry).status == "removed"
        assert rgdm.remove_glasses(hopper, mode="paper", registry=registry).faces[0].eyes_invented
        assert rgdm.preprocess(hopper, ["dog"], registry=registry)[0].male is not None
    assert recorder.lock_states == {True}


@pytest.mark.parametrize("device", DEVICES)
def test_box_filter_has_the_same_gradient_in_channels_last(device):
    batch, weight = torch.rand(2, 2, 3, 16, 24, generator=torch.Generator().manual_seed(0))
    gradients = []
    for x in (batch, batch.to(device, memory_format=torch.channels_last)):
        x = x.clone().requires_grad_()
        (box_filter(x, 3) * weight.to(x.device)).sum().backward()
        gradients.append(x.grad.cpu())
    assert torch.allclose(*gradients, atol=1e-5)
