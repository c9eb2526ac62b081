import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rgdm.training.discriminator import crop_eyes
from rgdm.training.feature_extractors import shift_randomly
from rgdm.training.inpainting_batch import ReplayBuffer, flip_randomly
from rgdm.training.losses import (
    chroma_loss,
    edge_correlation_loss,
    filter_nyquist,
    flat_region_loss,
)
from rgdm.training.optimizers import ConvMuon


def test_chroma_loss_corrects_a_color_cast_that_a_larger_error_of_brightness_hides_from_l1():
    brightening = torch.full((1, 3, 4, 4), 0.3)
    assert chroma_loss(brightening) == pytest.approx(0, abs=1e-6)
    error = (brightening + torch.tensor([0, 0, 0.05]).view(3, 1, 1)).requires_grad_()
    [gradient] = torch.autograd.grad(chroma_loss(error), error)
    red, green, blue = gradient.sum((0, 2, 3))
    assert max(red, green) < 0 < blue


def test_flat_region_loss_ignores_textured_targets():
    torch.manual_seed(0)
    flat_target, texture, noise = torch.zeros(1, 3, 32, 32), *torch.randn(2, 1, 3, 32, 32)
    offset = torch.full_like(flat_target, 0.1)
    assert flat_region_loss(offset, flat_target) == pytest.approx(0.1)
    assert flat_region_loss(offset, 0.2 * texture) < 0.001
    assert flat_region_loss(0.1 * noise, flat_target) < 0.04


def test_edge_correlation_loss_detects_a_residual_frame_but_not_equal_noise():
    torch.manual_seed(0)
    frame = torch.zeros(1, 3, 32, 32)
    frame[..., 15:17, :] = -1
    residual, occlusion = 0.05 * frame, torch.ones(1, 1, 32, 32)
    noise = residual.std() * torch.randn_like(frame)
    assert edge_correlation_loss(residual, frame, occlusion) > 10 * edge_correlation_loss(
        noise, frame, occlusion
    )


@pytest.mark.parametrize("frequency", [(1, 0), (0, 1), (1, 1)])
def test_nyquist_filter_removes_stripes_and_checkerboards_but_not_the_mean(frequency):
    rows, columns = torch.meshgrid(torch.arange(8), torch.arange(10), indexing="ij")
    pattern = (frequency[0] * rows + frequency[1] * columns) % 2
    filtered = filter_nyquist(pattern.float().expand(2, 3, -1, -1))
    assert filtered.shape == (2, 3, 8, 10)
    assert (filtered[..., :-1, :-1] == 0.5).all()


@given(st.integers(0, 2**32 - 1))
def test_eye_crops_follow_random_flips(seed):
    torch.manual_seed(seed)
    eyes = torch.stack([torch.randint(20, (4, 2)), torch.randint(10, (4, 2))], dim=2).float()
    examples = {"image": torch.rand(4, 10, 20, 3), "eyes": eyes}
    before, after = (
        crop_eyes(batch["image"].permute(0, 3, 1, 2), batch["eyes"], (0, 0, 1, 1))
        for batch in (examples, flip_randomly(examples))
    )
    assert torch.equal(before, after)
    x, y = eyes[3, 1].long()
    assert torch.equal(before[7].flatten(), examples["image"][3, y, x])


@given(st.integers(0, 2**31), st.integers(0, 3))
def test_random_shift_translates_all_channels_of_an_image_together(seed, max_shift):
    torch.manual_seed(seed)
    coordinates = torch.stack(torch.meshgrid(torch.arange(8), torch.arange(9), indexing="ij"))
    shifted = shift_randomly(coordinates.expand(5, -1, -1, -1), max_shift)
    shifts = coordinates[:, -1:, -1:] - shifted[..., -1:, -1:]
    assert 0 <= shifts.min() <= shifts.max() <= max_shift
    assert torch.equal(shifted, (coordinates - shifts).clamp(min=0))


@given(st.integers(1, 12))
def test_replay_buffer_samples_only_the_latest_examples(batch_count):
    torch.manual_seed(0)
    buffer = ReplayBuffer(capacity=10)
    for values in torch.arange(3 * batch_count).split(3):
        buffer.add({"image": values, "target": -values})
    examples = buffer.sample(300)
    assert set(examples["image"].tolist()) == set(range(3 * batch_count)[-10:])
    assert torch.equal(examples["target"], -examples["image"])


@pytest.mark.parametrize("shape", [(48, 8, 3, 3), (96, 32, 1, 1)])
def test_conv_muon_matches_torch_muon(shape):
    torch.manual_seed(0)
    weights = [
        torch.nn.Parameter(torch.zeros(shape).to(memory_format=torch.channels_last))
        for _ in range(2)
    ]
    matrices = [torch.nn.Parameter(torch.zeros_like(weight.flatten(1))) for weight in weights]
    optimizer = ConvMuon(weights, 0.1)
    reference = torch.optim.Muon(
        matrices, 0.1, 0.02, momentum=0.9, ns_steps=4, adjust_lr_fn="match_rms_adamw"
    )
    for _ in range(3):
        for weight, matrix in zip(weights, matrices, strict=True):
            weight.grad = torch.randn_like(weight)
            matrix.grad = weight.grad.flatten(1).clone()
        optimizer.step()
        reference.step()
    for weight, matrix in zip(weights, matrices, strict=True):
        assert (weight.flatten(1) - matrix).norm() < 0.05 * matrix.norm()
