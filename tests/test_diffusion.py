import numpy as np
import pytest
import torch
from diffusers import DDPMScheduler
from hypothesis import given
from hypothesis import strategies as st

from rgdm import Registry
from rgdm.diffusion.conditioning import (
    InpaintingPrediction,
    create_conditioning,
    dilate_glasses_mask,
    render_heatmap,
)
from rgdm.diffusion.sampling import sample_correction, sample_inpainting
from rgdm.diffusion.scheduler import (
    TIMESTEP_COUNT,
    get_alpha_prod,
    get_timesteps,
    sample_posterior,
)


def create_random_conditioning(size=(144, 64), seed=0, is_paper_mode=False):
    """Return a uniform crop with random pixels inside its edit mask."""
    edit_mask = torch.zeros(1, 1, size[1], size[0])
    edit_mask[..., 15:45, 20:120] = 1
    pixels = torch.rand(1, 3, size[1], size[0], generator=torch.Generator().manual_seed(seed))
    image = torch.lerp(torch.full_like(pixels, 0.2), 2 * pixels - 1, edit_mask)
    eyes = torch.tensor([[[50.0, 26], [94, 26]]])
    hole_mask = edit_mask * is_paper_mode
    return create_conditioning(image, edit_mask, edit_mask, hole_mask, eyes, torch.ones(1))


def test_correction_runs_mirrored_and_returns_the_original_orientation():
    conditioning, inputs = create_random_conditioning(), []

    def denoise(sample, timesteps, mirrored):
        inputs.append(mirrored)
        return InpaintingPrediction(mirrored.image, *[mirrored.edit_mask] * 4)

    prediction = sample_correction(denoise, conditioning, seed=0)
    assert torch.equal(torch.cat(inputs[0], dim=1).flip(3), torch.cat(conditioning, dim=1))
    assert torch.allclose(prediction.pred_original_sample, conditioning.image)
    assert torch.equal(prediction.gain, conditioning.edit_mask)


def test_schedule_and_posterior_match_diffusers():
    reference = DDPMScheduler(
        TIMESTEP_COUNT, beta_schedule="squaredcos_cap_v2", prediction_type="sample"
    )
    alpha_prods = get_alpha_prod(torch.arange(TIMESTEP_COUNT)).flatten()
    assert torch.allclose(alpha_prods, reference.alphas_cumprod, atol=1e-5)
    sample, estimate = torch.rand(2, 1, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    noise = torch.randn(sample.shape, generator=torch.Generator().manual_seed(1))
    expected = reference.step(estimate, 120, sample, generator=torch.Generator().manual_seed(1))
    actual = sample_posterior(sample, estimate, noise, *get_alpha_prod(torch.tensor([120, 119])))
    assert torch.allclose(actual, expected.prev_sample, atol=1e-4)


@given(st.integers(1, TIMESTEP_COUNT))
def test_timesteps_descend_from_pure_noise(step_count):
    timesteps = get_timesteps(step_count)
    assert timesteps[0] == TIMESTEP_COUNT - 1
    assert timesteps[-1] >= 0
    assert timesteps == sorted(set(timesteps), reverse=True)


@pytest.mark.parametrize(("step_count", "resampling_count"), [(1, 1), (4, 3), (250, 2)])
def test_noise_is_confined_to_the_mask_and_matches_its_timestep(step_count, resampling_count):
    conditioning = create_random_conditioning()
    is_masked = conditioning.edit_mask.bool().expand(1, 3, -1, -1)

    def predict_constant(sample, timesteps, _):
        assert torch.equal(sample[~is_masked], conditioning.image[~is_masked])
        expected_std = (1 - get_alpha_prod(timesteps)).sqrt().item()
        assert sample[is_masked].std().item() == pytest.approx(expected_std, rel=0.05)
        return InpaintingPrediction(torch.full_like(sample, 0.5), *[sample] * 4)

    steps = list(sample_inpainting(predict_constant, conditioning, step_count, 0, resampling_count))
    assert len(steps) == (step_count - 1) * resampling_count + 1
    assert (steps[-1].prediction.pred_original_sample[is_masked] == 0.5).all()


@pytest.mark.parametrize("is_paper_mode", [False, True])
def test_only_paper_mode_ignores_masked_pixels(is_paper_mode):
    denoiser, results = Registry(device="cpu").get_denoiser(), []
    for seed in (0, 1):
        conditioning = create_random_conditioning(denoiser.template.size, seed, is_paper_mode)
        *_, last_step = sample_inpainting(denoiser, conditioning, 2, 0)
        results.append(last_step.prediction.pred_original_sample)
    assert torch.equal(*results) == is_paper_mode


@given(st.floats(10, 50), st.floats(10, 30))
def test_heatmap_centroid_is_its_point(x, y):
    heatmap = render_heatmap(torch.tensor([[[x, y]]]), (40, 60), 2.5)[0, 0].numpy()
    centroid = np.average(np.indices(heatmap.shape).reshape(2, -1), 1, heatmap.ravel())
    assert centroid == pytest.approx([y, x], abs=0.02)


def test_dilation_extends_further_down_than_up():
    mask = np.zeros((101, 101), bool)
    mask[50, 50] = True
    dilated = dilate_glasses_mask(mask, 100, radius=0.1, horizontal=0.2, downward=0.15)
    rows, columns = np.nonzero(dilated)
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (40, 75, 20, 80)
