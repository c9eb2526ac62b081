import pytest
import timm
import torch

from rgdm.models.mobilenet import BACKBONES, MobileNet
from rgdm.utils.tensors import normalize_imagenet


@pytest.mark.parametrize("backbone", BACKBONES)
def test_pretrained_features_equal_timm(backbone):
    network = MobileNet(backbone, pretrained=True).eval()
    reference = timm.create_model(backbone, features_only=True).eval()
    reference.load_state_dict(network.state_dict())
    images = 2 * torch.rand(2, 3, 64, 96, generator=torch.Generator().manual_seed(0)) - 1
    with torch.inference_mode():
        expected = reference(normalize_imagenet(images))
        torch.testing.assert_close(network(images), expected, atol=1e-3, rtol=1e-3)
    assert network.feature_widths == [features.shape[1] for features in expected]
    assert expected[-1].std() > 0.1  # random weights give features near 0
