"""DCT and Gaussian mixture features.

The paper does not specify how the mixture enters a network. Here it is fitted to the intensities
of the training images' low-pass reconstructions, and yields a responsibility map per component.
"""

import warnings
from functools import cache

import numpy as np
import torch
from torch import Tensor

BLOCK_SIZE = 8
MIXTURE_SAMPLE_COUNT = 5000
ILLUMINATION_SIGMA = 0.1  # as a fraction of the image size


@cache
def _get_dct_basis(size: int) -> Tensor:
    """Return the first rows of the orthonormal DCT-II matrix."""
    basis = np.cos(np.outer(range(min(BLOCK_SIZE, size)), (np.arange(size) + 0.5) * np.pi / size))
    return torch.tensor(basis / np.linalg.norm(basis, axis=1, keepdims=True), dtype=torch.float32)


def compute_dct_block(images: Tensor) -> Tensor:
    """Return the top-left 8 x 8 coefficients of the 2-D DCT of ... x height x width `images`."""
    return _get_dct_basis(images.shape[-2]) @ images @ _get_dct_basis(images.shape[-1]).T


def reconstruct_low_pass(images: Tensor, tile_count: int = 1) -> Tensor:
    """Reconstruct ... x size x size `images` from the DCT blocks of `tile_count`² tiles."""
    basis = torch.block_diag(*[_get_dct_basis(images.shape[-1] // tile_count)] * tile_count)
    return basis.T @ (basis @ images @ basis.T) @ basis


def normalize_illumination(images: Tensor) -> Tensor:
    """Divide ... x size x size `images` in [0, 1] by their local mean, which maps to 0.5."""
    positions = torch.linspace(0, 1, images.shape[-1])
    blur = (-0.5 * ((positions[:, None] - positions) / ILLUMINATION_SIGMA) ** 2).softmax(dim=1)
    blur = blur.round(decimals=6)  # avoids slow denormal products
    return 0.5 * (images + 0.05) / (blur @ images @ blur.T + 0.05)


class IntensityMixture:
    """A Gaussian mixture, fitted by EM to n x 1 x height x width reconstructions in [0, 1]."""

    def __init__(self, reconstructions: Tensor, component_count: int) -> None:
        # Imported here, because it takes as long as torch and the app would wait for it.
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture

        samples = np.random.default_rng(0).choice(
            reconstructions.numpy().ravel(), (MIXTURE_SAMPLE_COUNT, 1)
        )
        mixture = GaussianMixture(component_count, reg_covar=1e-3, random_state=0)
        # Constant images have fewer distinct intensities than components.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            mixture.fit(samples.astype(float))
        responsibilities = mixture.predict_proba(np.linspace(0, 1, 256)[:, None])
        table = responsibilities[:, mixture.means_.ravel().argsort()]
        self._lookup_table = torch.tensor(table.round(5), dtype=torch.float32)

    def compute_maps(self, reconstructions: Tensor) -> Tensor:
        """Return n x components x height x width responsibilities, the darkest component first."""
        levels = (reconstructions[:, 0] * 255).round().clamp(0, 255).long()
        return self._lookup_table[levels].permute(0, 3, 1, 2)
