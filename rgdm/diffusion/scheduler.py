"""The cosine noise schedule. Timestep 0 is almost clean; `TIMESTEP_COUNT - 1` is pure noise."""

import math

import numpy as np
import torch
from torch import Tensor

TIMESTEP_COUNT = 250
COSINE_OFFSET = 0.008  # `s` of Nichol and Dhariwal, 2021


def get_alpha_prod(timesteps: Tensor) -> Tensor:
    """Return ᾱ_t, N x 1 x 1 x 1 in (0, 1], for N integer `timesteps`. ᾱ is 1 at timestep -1."""
    angle = ((timesteps + 1) / TIMESTEP_COUNT + COSINE_OFFSET) / (1 + COSINE_OFFSET) * math.pi / 2
    initial_cosine = math.cos(COSINE_OFFSET / (1 + COSINE_OFFSET) * math.pi / 2)
    return (angle.cos() / initial_cosine).square().clamp(1e-9, 1).view(-1, 1, 1, 1)


def get_timesteps(step_count: int) -> list[int]:
    """Return `step_count` evenly spaced timesteps, descending from pure noise."""
    timesteps = np.linspace(TIMESTEP_COUNT, 0, step_count, endpoint=False).round() - 1
    return [int(timestep) for timestep in timesteps]


def add_noise(original_sample: Tensor, noise: Tensor, alpha_prod: Tensor) -> Tensor:
    """Return √ᾱ·x_0 + √(1-ᾱ)·ε."""
    return alpha_prod.sqrt() * original_sample + (1 - alpha_prod).sqrt() * noise


def sample_posterior(
    sample: Tensor,
    pred_original_sample: Tensor,
    noise: Tensor,
    alpha_prod_t: Tensor,
    alpha_prod_t_prev: Tensor,
) -> Tensor:
    """Sample q(x_prev | x_t, x_0) (Ho et al., 2020, eq. 7) with standard normal `noise`."""
    alpha_t, beta_prod_t = alpha_prod_t / alpha_prod_t_prev, 1 - alpha_prod_t
    mean = (
        alpha_prod_t_prev.sqrt() * (1 - alpha_t) * pred_original_sample
        + alpha_t.sqrt() * (1 - alpha_prod_t_prev) * sample
    ) / beta_prod_t
    return mean + ((1 - alpha_t) * (1 - alpha_prod_t_prev) / beta_prod_t).sqrt() * noise


def blend_masked(mask: Tensor, generated: Tensor, known: Tensor) -> Tensor:
    """Return (1-m)·known + m·generated. With `add_noise`, this is the RGDM paper's eq. 8."""
    return torch.lerp(known, generated.to(known.dtype), mask)
