"""The optimizers of all models."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from rgdm.utils.device import has_fast_bfloat16

MUON_MOMENTUM, MUON_WEIGHT_DECAY = 0.9, 0.02
NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315  # Jordan et al., 2024
NEWTON_SCHULZ_ITERATIONS = 4
MIN_MUON_MATRIX_SIZE = 32


class ConvMuon(torch.optim.Optimizer):
    """Muon for linear and convolutional weights. Weights of equal shape are updated as a batch.

    `torch.optim.Muon` takes only matrices and always computes in bfloat16, which takes seconds a
    step on a CPU that emulates it.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], learning_rate: float) -> None:
        super().__init__(parameters, {"lr": learning_rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        [group] = self.param_groups
        weights_by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                weights_by_shape[weight.shape].append(weight)
                if not self.state[weight]:
                    self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        for weights in weights_by_shape.values():
            gradients = [weight.grad for weight in weights]
            momenta = [self.state[weight]["momentum_buffer"] for weight in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - MUON_MOMENTUM)
            updates = torch._foreach_lerp(gradients, momenta, MUON_MOMENTUM)  # Nesterov
            stacked = torch.stack([update.movedim(1, -1) for update in updates])  # channels last
            matrices = _orthogonalize(stacked.flatten(2)).float()
            scale = 0.2 * max(matrices.shape[1:]) ** 0.5  # matches the RMS of an AdamW update
            stacked = (matrices * (scale * group["lr"])).reshape(stacked.shape)
            torch._foreach_mul_(weights, 1 - group["lr"] * MUON_WEIGHT_DECAY)
            torch._foreach_sub_(weights, list(stacked.movedim(-1, 2)))


def create_adam(
    parameters: Iterable[nn.Parameter], learning_rate: float, beta1: float = 0.9
) -> torch.optim.AdamW:
    return torch.optim.AdamW(
        parameters, learning_rate, betas=(beta1, 0.99), weight_decay=0.01, fused=True
    )


def create_muon_and_adam(network: nn.Module, learning_rate: float) -> list[torch.optim.Optimizer]:
    """Return Muon for the hidden weights, where it needs far fewer samples, and AdamW otherwise."""
    hidden_weights: list[nn.Parameter] = []
    other_parameters: list[nn.Parameter] = []
    for name, parameter in network.named_parameters():
        is_hidden = (
            parameter.ndim > 1
            and min(len(parameter), parameter[0].numel()) >= MIN_MUON_MATRIX_SIZE
            and "modulation" not in name
        )
        (hidden_weights if is_hidden else other_parameters).append(parameter)
    return [ConvMuon(hidden_weights, learning_rate), create_adam(other_parameters, learning_rate)]


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Move the singular values of N matrices towards 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    x = x.bfloat16() if has_fast_bfloat16(x.device) else x
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x
