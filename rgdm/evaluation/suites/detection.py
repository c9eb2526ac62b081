"""Evaluates a detector on dev faces that are translated, scaled and rotated onto dev scenes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from tqdm import tqdm

from rgdm.data.augmentation import sample_log_uniform
from rgdm.data.datasets import FaceRecord, list_split_files, load_faces, load_scenes
from rgdm.data.detector_examples import composite_image, sample_head_alpha
from rgdm.data.selection import choose_item, require_nonempty
from rgdm.data.synthesis.face_masks import (
    FaceMaskTemplate,
    load_face_mask_templates,
    render_face_mask,
)
from rgdm.data.synthesis.glasses import select_high_yaw_faces
from rgdm.evaluation.real_masks import list_mfr2_images
from rgdm.evaluation.records import Paragraph, Percentage, Rate, Report, Section, Table, Value
from rgdm.models.detector import Detector
from rgdm.models.yunet import YuNet
from rgdm.pipelines.detection import detect_faces
from rgdm.preprocessing.alignment import (
    EYE_KEYPOINTS,
    estimate_interocular_distance,
    get_similarity_transform,
    transform_points,
)
from rgdm.preprocessing.faces import get_nearest_face
from rgdm.preprocessing.image_io import read_image
from rgdm.preprocessing.types import Array, Image, Points
from rgdm.registry import Registry

SCENE_SIZE = 448, 384
FACE_SIZE_RATIO = 2.5  # the mean of a face's width and height, in interocular distances
MIN_FACE_SIZE, MAX_FACE_SIZE = 40, 240  # in pixels
MAX_ROLL = 30  # in degrees
MAX_EYE_ERROR = 0.35  # of a true positive, in interocular distances
MAX_GROUP_SIZE = 150

type Example = tuple[Image, Points]  # a scene and the 5 x 2 landmarks of its face


@dataclass(frozen=True)
class _SceneSampler:
    """Composites heads onto random scenes."""

    scenes: Sequence[Image]
    mask_templates: Sequence[FaceMaskTemplate]
    rng: Generator

    def sample_examples(
        self,
        faces: Sequence[FaceRecord],
        max_face_size: float = MAX_FACE_SIZE,
        with_face_mask: bool = False,
        rolls: Sequence[float] = (),
    ) -> list[Example]:
        rng, examples = self.rng, []
        for face in faces:
            image = face.image
            if with_face_mask:
                image, _ = render_face_mask(image, face.landmarks, rng, self.mask_templates)
            scene = cv2.resize(choose_item(rng, self.scenes), SCENE_SIZE)
            size = sample_log_uniform(rng, MIN_FACE_SIZE, max_face_size)
            roll = float(rng.choice(rolls)) if rolls else rng.uniform(-MAX_ROLL, MAX_ROLL)
            center = rng.uniform(0.6 * size, np.subtract(SCENE_SIZE, 0.6 * size))
            scale = size / FACE_SIZE_RATIO / estimate_interocular_distance(face.landmarks)
            transform = get_similarity_transform(face.landmarks.mean(axis=0), center, scale, roll)
            scene = composite_image(scene, image, sample_head_alpha(face, rng), transform)
            examples.append((scene, transform_points(face.landmarks, transform)))
        return examples


def evaluate_detection(data_directory: Path, registry: Registry) -> Report:
    """Evaluate `registry`'s detector, and YuNet too if `data_directory` has `yunet.onnx`."""
    detectors: dict[str, Detector] = {"RGDM": registry.get_detector()}
    if (data_directory / "yunet.onnx").is_file():
        detectors["YuNet"] = YuNet(data_directory / "yunet.onnx")
    rows = [
        *_evaluate_composites(data_directory, registry, [*detectors.values()]),
        *_evaluate_real_images(data_directory, [*detectors.values()]),
    ]
    protocol = Paragraph(
        "Dev heads are cut out and pasted on dev scenes at a random position, {min_size} to "
        "{max_size} px large and, unless stated, rolled up to {max_roll}°. A face counts as "
        "detected when its eyes are within {max_error} of the interocular distance. Eye error is a "
        "fraction of the frontal interocular distance, against the parsing maps' eye centroids; "
        "its mean is over the faces detected. The last three rows use unmodified photos.",
        {
            "min_size": MIN_FACE_SIZE,
            "max_size": MAX_FACE_SIZE,
            "max_roll": MAX_ROLL,
            "max_error": Percentage(MAX_EYE_ERROR, 0),
        },
    )
    yunet_note = Paragraph(
        "YuNet runs at a threshold of 0.8. It selected these faces and scenes, which favours it."
    )
    blocks: tuple[Table | Paragraph, ...] = (
        Paragraph("From `rgdm evaluate detection --data DIR`."),
        Table(["on dev data", *detectors], rows),
        protocol,
        *([yunet_note] if "YuNet" in detectors else []),
    )
    return Report("detection", "Face detection", [Section("", blocks)])


def _evaluate_composites(
    data_directory: Path, registry: Registry, detectors: Sequence[Detector]
) -> list[list[Value]]:
    faces = require_nonempty(load_faces(data_directory, "dev", registry), "dev faces")
    sampler = _SceneSampler(
        require_nonempty(load_scenes(data_directory, "dev"), "images in scenes/"),
        load_face_mask_templates(data_directory, "dev"),
        np.random.default_rng(0),
    )
    clean_faces = [face for face in faces if not face.has_glasses]
    size = min(MAX_GROUP_SIZE, len(clean_faces) // 3)
    masked, small, rolled = (clean_faces[index * size :][:size] for index in range(3))
    groups = {
        "faces with glasses": sampler.sample_examples([face for face in faces if face.has_glasses]),
        "faces with synthetic masks": sampler.sample_examples(masked, with_face_mask=True),
        f"{MIN_FACE_SIZE} px faces": sampler.sample_examples(small, max_face_size=MIN_FACE_SIZE),
        f"faces rolled {MAX_ROLL}°": sampler.sample_examples(rolled, rolls=(-MAX_ROLL, MAX_ROLL)),
    }
    # All groups share one generator, so a new group goes last to leave the others unchanged.
    annotated = sampler.sample_examples([face for face in faces if face.annotated_eyes is not None])
    groups |= {
        "sideways or inverted faces": sampler.sample_examples(rolled, rolls=(90, 180, 270)),
        "faces at a high yaw": sampler.sample_examples(
            select_high_yaw_faces(faces)[:MAX_GROUP_SIZE]
        ),
    }
    rows: list[list[Value]] = []
    for name, examples in tqdm(groups.items(), "Composited faces", disable=None):
        errors = [_measure_eye_errors(detector, examples) for detector in detectors]
        rates = [Rate.from_outcomes(values < MAX_EYE_ERROR) for values in errors]
        rows.append([f"{name} detected", *rates])

    errors = [_measure_eye_errors(detector, annotated) for detector in detectors]
    inliers = [values[values < MAX_EYE_ERROR] for values in errors]
    means = [float(values.mean()) if values.size else math.nan for values in inliers]
    medians = [float(np.median(values)) if values.size else math.nan for values in errors]
    rows.append([f"eye error, mean of {len(annotated)} faces", *map(Percentage, means)])
    rows.append(["eye error, median", *map(Percentage, medians)])
    return rows


def _evaluate_real_images(data_directory: Path, detectors: Sequence[Detector]) -> list[list[Value]]:
    masked_paths = [path for path, has_mask in list_mfr2_images(data_directory).items() if has_mask]
    rows: list[list[Value]] = []
    for name, paths in {
        "real masked photos (MFR2) with a detection": masked_paths,
        "LFW photos with a detection": list_split_files(data_directory / "lfw", "dev"),
        "faceless scenes with a false positive": list_split_files(data_directory / "scenes", "dev"),
    }.items():
        images = [read_image(path).rgb for path in paths]
        rates = [
            Rate.from_outcomes([bool(detect_faces(detector, image, None)) for image in images])
            for detector in detectors
        ]
        rows.append([name, *rates])
    return rows


def _measure_eye_errors(detector: Detector, examples: Sequence[Example]) -> Array:
    """Return each example's mean eye error in interocular distances, or inf without a detection."""
    errors = np.full(len(examples), np.inf)
    for index, (image, target) in enumerate(examples):
        if detections := detect_faces(detector, image, None):
            face = get_nearest_face(detections, target.mean(axis=0))
            distances = np.linalg.norm(face.eyes - target[EYE_KEYPOINTS], axis=1)
            errors[index] = distances.mean() / estimate_interocular_distance(target)
    return errors
