"""Regenerates the app's example images: `python -m rgdm.data.example_images`.

Both portraits are US government works in the public domain, as shipped by matplotlib (Grace Hopper)
and scikit-image (Eileen Collins).
"""

import numpy as np
from matplotlib.cbook import get_sample_data
from skimage.data import astronaut

from rgdm.data.synthesis.face_masks import render_face_mask
from rgdm.data.synthesis.glasses import render_glasses
from rgdm.models.segmenter import GLASSES
from rgdm.pipelines.detection import detect_faces
from rgdm.pipelines.segmentation import segment
from rgdm.preprocessing.image_io import ImageData, read_image, write_image
from rgdm.preprocessing.noise import add_salt_and_pepper_noise
from rgdm.registry import get_default_registry
from rgdm.utils.resources import EXAMPLES_DIRECTORY


def main() -> None:
    hopper = read_image(str(get_sample_data("grace_hopper.jpg", asfileobj=False))).rgb
    collins = astronaut()[:320, 64:384].copy()
    [hopper_face], [collins_face] = (
        detect_faces(get_default_registry().get_detector(), image, None)
        for image in (hopper, collins)
    )
    rng = np.random.default_rng
    masked, _ = render_face_mask(hopper, hopper_face.landmarks, rng(6))
    is_glasses = segment(hopper).labels == GLASSES
    images = {
        "hopper.jpg": hopper,
        "hopper-mask.jpg": np.where(is_glasses[..., None], hopper, masked),
        "hopper-noisy.png": add_salt_and_pepper_noise(hopper[::2, ::2], 0.2, rng(0)),
        "collins.jpg": collins,
        "collins-glasses.jpg": render_glasses(
            collins, collins_face.landmarks, rng(1), "clear"
        ).image,
        "collins-sunglasses.jpg": render_glasses(
            collins, collins_face.landmarks, rng(1), "dark"
        ).image,
        "collins-mask.jpg": render_face_mask(collins, collins_face.landmarks, rng(4))[0],
    }
    for name, image in images.items():
        write_image(ImageData(image), EXAMPLES_DIRECTORY / name)


if __name__ == "__main__":
    main()
