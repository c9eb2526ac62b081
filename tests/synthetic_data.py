"""Builds a tiny data set in the research layout (docs/training.md) from the bundled examples."""

import csv

import cv2
import numpy as np
import PIL.Image

from rgdm.data.synthesis.glasses import render_glasses
from rgdm.pipelines.detection import detect_faces
from rgdm.preprocessing.alignment import get_portrait_template, transform_points, warp_image
from rgdm.preprocessing.faces import flip_landmarks
from rgdm.preprocessing.illumination import relight_image
from rgdm.preprocessing.image_io import read_image
from rgdm.registry import get_default_registry
from rgdm.utils.resources import EXAMPLES_DIRECTORY

FACE_SIZE = 320
POINT_NAMES = "eye_l", "eye_r", "nose", "mouth_l", "mouth_r"
# The lenses of each row of celeba-hq.csv. None is no glasses.
LENSES = {
    "train": [None, None, "clear", "dark"],
    "dev": [None] * 4 + ["clear", "dark", "dark"],
}
YALE_B_AZIMUTHS = 0, 10, 20, 45, 70, 95


def read_example(name):
    return read_image(EXAMPLES_DIRECTORY / f"{name}.jpg").rgb


def align_example(name):
    """Return an example's face in the portrait template, and its landmarks there."""
    image, template = read_example(name), get_portrait_template(FACE_SIZE)
    [face] = detect_faces(get_default_registry().get_detector(), image)
    transform = template.estimate_transform(face.landmarks)
    return warp_image(image, transform, template.size), transform_points(face.landmarks, transform)


def save_image(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(image).save(path)


def vary_exposure(image, rng):
    return (255 * (image / 255) ** rng.uniform(0.85, 1.15, 3)).astype(np.uint8)


def write_face_table(directory, aligned_image, aligned_landmarks, rng):
    """Write celeba-hq.csv with its images and parsing maps. Every row shows one person."""
    point_columns = [f"{name}_{axis}" for name in POINT_NAMES for axis in "xy"]
    rows = [["file", "split", "identity", "glasses", "male", *point_columns]]
    for split, split_lenses in LENSES.items():
        for index, lens in enumerate(split_lenses):
            image, landmarks = vary_exposure(aligned_image, rng), aligned_landmarks
            if index % 2:
                image = image[:, ::-1].copy()
                landmarks = flip_landmarks(landmarks) * [-1, 1] + [FACE_SIZE - 1, 0]
            parsing = np.zeros((FACE_SIZE, FACE_SIZE), np.uint8)
            cv2.ellipse(parsing, (160, 150), (135, 150), 0, 0, 360, 1, cv2.FILLED)
            if lens:
                rendered = render_glasses(image, landmarks, rng, lens)
                image = rendered.image
                parsing[rendered.mask > 0.5] = 3
            for label, eye in zip((4, 5), landmarks, strict=False):
                cv2.circle(parsing, eye.round().astype(int).tolist(), 6, label, cv2.FILLED)
            filename = f"{split}-{index}.png"
            save_image(image, directory / "celeba-hq" / filename)
            save_image(parsing, directory / "celeba-hq-labels" / filename)
            rows.append([filename, split, "collins", int(bool(lens)), 0, *landmarks.ravel()])
    with (directory / "celeba-hq.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def build_dataset(directory):
    """Write the data set into `directory` and return that path."""
    rng = np.random.default_rng(0)
    faces = {name: align_example(name) for name in ("collins", "hopper")}
    write_face_table(directory, *faces["collins"], rng)

    for name, (image, _) in faces.items():
        save_image(read_example(name), directory / "lfw" / f"{name}.png")
        save_image(read_example(name), directory / "mfr2" / name / "1-no-mask.png")
        save_image(read_example(f"{name}-mask"), directory / "mfr2" / name / "2-surgical.png")
        gray = cv2.resize(cv2.cvtColor(image[70:262, 76:244], cv2.COLOR_RGB2GRAY), (84, 96))
        for azimuth in YALE_B_AZIMUTHS:
            relit = relight_image(gray, np.array([42, 48]), 48, 0, azimuth / 100)
            save_image(relit, directory / "yale-b" / name / f"A+{azimuth:03}E+00.png")

    save_image(read_example("hopper"), directory / "portraits" / "hopper.png")
    save_image(read_example("collins-sunglasses"), directory / "portraits" / "collins.png")
    for name in ("collins-glasses", "collins-sunglasses"):
        save_image(read_example(name), directory / "ffhq" / "glasses" / f"{name}.png")
    for index in range(4):
        image = vary_exposure(read_example("collins"), rng)
        save_image(image, directory / "ffhq" / "no-glasses" / f"{index}.png")

    for index in range(6):
        noise = rng.integers(256, size=(6, 6, 3), dtype=np.uint8)
        scene = cv2.resize(noise, (192, 160), interpolation=cv2.INTER_CUBIC)
        save_image(scene, directory / "scenes" / f"{index}.png")
    for name, color in {"N95": (235, 235, 235, 255), "surgical": (130, 190, 225, 255)}.items():
        template = np.zeros((128, 160, 4), np.uint8)
        cv2.ellipse(template, (80, 64), (78, 62), 0, 0, 360, color, cv2.FILLED)
        save_image(template, directory / "mask-templates" / f"{name}.png")
    return directory
