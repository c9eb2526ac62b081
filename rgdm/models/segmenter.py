"""The U-Net that segments an aligned face crop and predicts an eye heat map."""

from typing import Any

from torch import Tensor
from torch.nn import functional as F

from rgdm.models.unet import UNet
from rgdm.preprocessing.alignment import AlignmentTemplate

BACKGROUND, GLASSES, FACE_MASK, EYES = range(4)  # output channels: three classes, one heat map
# The eyes are above the center, so that the crop contains a face mask that extends below the chin.
SEGMENTER_TEMPLATE = AlignmentTemplate(160, 160, eye_y=52, interocular_distance=46)


class Segmenter(UNet):
    """Takes `UNet`'s arguments, and `image_size`: the width and height of its input crop."""

    def __init__(self, image_size: int = SEGMENTER_TEMPLATE.width, **unet_arguments: Any) -> None:
        super().__init__(**unet_arguments)
        self.template = SEGMENTER_TEMPLATE.scale_to_width(image_size)

    def forward(self, images: Tensor) -> Tensor:
        """Map `(N, 3, H, W)` crops in [-1, 1] to float32 `(N, outputs, H, W)` logits.

        Weights with three outputs have no `EYES` channel.
        """
        logits = super().forward(images).contiguous()  # with 4 channels, channels-last is slower
        return F.interpolate(logits, images.shape[2:], mode="bilinear")
