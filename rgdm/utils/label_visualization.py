"""The names and colors of the segmentation classes."""

import numpy as np

from rgdm.preprocessing.types import GrayImage, Image
from rgdm.utils.visualization import overlay_mask

CLASS_NAMES = ("background", "glasses", "face mask")
# Sky blue and orange remain distinguishable with color vision deficiency.
PALETTE = np.array([[0, 0, 0], [0, 170, 255], [255, 150, 0]], np.uint8)
HEX_COLORS = ["#{:02x}{:02x}{:02x}".format(*color) for color in PALETTE]


def overlay_labels(image: Image, labels: GrayImage) -> Image:
    """Return a copy of the RGB `image`, tinted by `labels`: height x width class indices."""
    for label, color in enumerate(PALETTE[1:], start=1):
        image = overlay_mask(image, labels == label, color)
    return image
