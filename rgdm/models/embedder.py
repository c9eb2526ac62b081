"""The face embedder: an ImageNet backbone with a global depthwise convolution head."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rgdm.models.mobilenet import LARGE_BACKBONE, MobileNet
from rgdm.preprocessing.alignment import AlignmentTemplate, warp_image
from rgdm.preprocessing.types import Array, Image, Points
from rgdm.recognition.open_set import get_similarity_threshold
from rgdm.utils.device import get_device
from rgdm.utils.tensors import images_to_tensor

BACKBONE_STRIDE = 32


class FaceEmbedder(nn.Module):
    """Maps an aligned face to a unit vector whose cosine similarity measures identity.

    Args:
        width: input width in pixels, a multiple of 32.
        height: input height in pixels, a multiple of 32.
        embedding_size: length of the output vector.
        impostor_tails: the calibration of `get_similarity_threshold`, which training writes. The
            default accepts only identical images.
        pretrained: download the backbone's ImageNet weights.
    """

    requires_all_landmarks = False

    def __init__(
        self,
        width: int,
        height: int,
        embedding_size: int,
        impostor_tails: Sequence[Sequence[float]] = ((1, 0.999, 0),),
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        self.impostor_tails = impostor_tails
        self.template = AlignmentTemplate(
            width, height, eye_y=0.5 * width, interocular_distance=0.41 * width
        )
        self.encoder = MobileNet(LARGE_BACKBONE, pretrained)
        channels = self.encoder.feature_widths[-1]
        # Unlike average pooling, a depthwise kernel of the feature map's size weights each
        # position separately (Chen et al., MobileFaceNets, 2018).
        kernel_size = height // BACKBONE_STRIDE, width // BACKBONE_STRIDE
        pooling = nn.Conv2d(channels, channels, kernel_size, groups=channels, bias=False)
        nn.init.constant_(pooling.weight, 1 / pooling.weight[0].numel())
        self.head = nn.Sequential(
            pooling,
            nn.BatchNorm2d(channels),
            nn.Flatten(),
            nn.Dropout(0.1),
            nn.Linear(channels, embedding_size, bias=False),
            nn.BatchNorm1d(embedding_size, affine=False),
        )

    def forward(self, images: Tensor) -> Tensor:
        """Map n x 3 x height x width in [-1, 1] to n x `embedding_size` `float32` unit vectors."""
        return F.normalize(self.head(self.encoder(images)[-1]).float())

    @torch.inference_mode()
    def embed_faces(self, images: Sequence[Image], landmarks: Sequence[Points]) -> Array:
        """Return n x `embedding_size` `float32` unit vectors, averaged over a horizontal flip.

        Args:
            images: n RGB `uint8` images of any size.
            landmarks: for each image, the face's 5 x 2 (x, y) landmarks in its pixels.
        """
        crops = [
            warp_image(image, self.template.estimate_transform(points), self.template.size)
            for image, points in zip(images, landmarks, strict=True)
        ]
        batch = images_to_tensor([*crops, *(crop[:, ::-1] for crop in crops)], get_device(self))
        original, flipped = self(batch).chunk(2)
        return F.normalize(original + flipped).cpu().numpy()

    def get_threshold(self, person_count: int, image_count: int) -> float:
        """Return the lowest accepted cosine similarity to a person with `image_count` images."""
        return get_similarity_threshold(self.impostor_tails, person_count, image_count)
