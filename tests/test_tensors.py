import cv2
import numpy as np
import pytest
import torch

from rgdm.utils.tensors import blur_tensor, erode_tensor

IMAGE = np.random.default_rng(0).random((20, 31, 3), np.float32)
BATCH = torch.from_numpy(IMAGE).permute(2, 0, 1)[None]


@pytest.mark.parametrize("sigma", [0.6, 1.2, 2])
def test_blur_matches_opencv(sigma):
    actual = blur_tensor(BATCH, sigma)[0].permute(1, 2, 0)
    np.testing.assert_allclose(actual, cv2.GaussianBlur(IMAGE, (0, 0), sigma), atol=1e-5)


@pytest.mark.parametrize("radius", [1, 2])
def test_erosion_matches_opencv(radius):
    expected = cv2.erode(IMAGE, np.ones((2 * radius + 1,) * 2))
    np.testing.assert_array_equal(erode_tensor(BATCH, radius)[0].permute(1, 2, 0), expected)
