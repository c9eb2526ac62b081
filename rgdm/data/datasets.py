"""Aligned face data sets: the research layout of docs/training.md, or a directory of photos."""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
from tqdm import tqdm

from rgdm.data.face_tables import Split as Split
from rgdm.data.face_tables import read_face_table
from rgdm.models.sam import fill_mask
from rgdm.pipelines.occlusions import Occlusions, segment_occlusions
from rgdm.pipelines.segmentation import segment
from rgdm.preprocessing.alignment import (
    compose_transforms,
    get_portrait_template,
    get_resize_transform,
    transform_points,
    warp_image,
    warp_mask,
)
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.faces import Face
from rgdm.preprocessing.image_io import limit_image_size, list_image_files, read_image
from rgdm.preprocessing.types import Affine, Array, GrayImage, Image, Mask, Points
from rgdm.registry import Registry

FACE_IMAGE_SIZE = 160
TABLE_IMAGE_SIZES = {"celeba": 160, "celeba-hq": 320}
BACKGROUND_CLASS = 0
GLASSES_CLASS = 3
EYE_CLASSES = (4, 5)
HAIR_CLASS = 13


@dataclass(eq=False)
class FaceRecord:
    """One face, aligned to the portrait template. Pixels are decoded on first use.

    Landmarks are (x, y) in the pixels of `image`, which is `FACE_IMAGE_SIZE` square.
    """

    path: Path
    split: Split
    has_glasses: bool
    coarse_landmarks: Points  # 5 x 2, from a face detector
    identity: str = ""
    is_male: bool | None = None
    parsing_path: Path | None = None
    source_size: int = FACE_IMAGE_SIZE  # width and height of `read_full_resolution()`
    source_image: Image | None = field(default=None, repr=False)  # None: decode `path`
    source_key: str = ""  # overrides the hash of `image` as `key`
    dataset: str = "photos"

    @cached_property
    def image(self) -> Image:
        return limit_image_size(self.read_full_resolution(), FACE_IMAGE_SIZE)

    @cached_property
    def key(self) -> str:
        """The cache key of this face's pseudo-labels: a hash of its pixels."""
        return self.source_key or hash_image(self.image)

    @cached_property
    def parsing(self) -> GrayImage | None:
        """The face-parsing map, at the resolution of its file."""
        return None if self.parsing_path is None else np.asarray(PIL.Image.open(self.parsing_path))

    @cached_property
    def annotated_eyes(self) -> Points | None:
        """The centroids of both eyes in the parsing map, 2 x 2."""
        if self.parsing is None:
            return None
        eye_moments = [cv2.moments((self.parsing == eye).view(np.uint8)) for eye in EYE_CLASSES]
        if not all(moments["m00"] for moments in eye_moments):
            return None
        centroids = sorted(
            (moments["m10"] / moments["m00"], moments["m01"] / moments["m00"])
            for moments in eye_moments
        )
        return transform_points(
            np.array(centroids), get_face_resize_transform(len(self.parsing), FACE_IMAGE_SIZE)
        )

    @property
    def landmarks(self) -> Points:
        """`coarse_landmarks`, with `annotated_eyes` where the parsing map has both."""
        if self.annotated_eyes is None:
            return self.coarse_landmarks
        return np.vstack([self.annotated_eyes, self.coarse_landmarks[2:]])

    @cached_property
    def annotated_glasses(self) -> Mask | None:
        """Frames and lenses at the resolution of `parsing`, including the eyes behind them."""
        return None if self.parsing is None else fill_mask(self.parsing == GLASSES_CLASS)

    def read_full_resolution(self) -> Image:
        """Return the aligned face, `source_size` pixels square."""
        return decode_dataset_image(self.path) if self.source_image is None else self.source_image

    def crop_full_resolution(self, to_crop: Affine, size: tuple[int, int]) -> Image:
        """Warp the full-resolution face. `to_crop` is a transform from the pixels of `image`."""
        image = self.read_full_resolution()
        to_face = get_face_resize_transform(len(image), FACE_IMAGE_SIZE)
        return warp_image(image, compose_transforms(to_face, to_crop), size)


def get_face_resize_transform(source_size: int, target_size: int) -> Affine:
    """Return the transform between two resolutions of a square face image."""
    return get_resize_transform((source_size, source_size), (target_size, target_size))


def crop_mask(mask: Mask, to_crop: Affine, size: tuple[int, int]) -> Array:
    """`warp_mask` for a face's mask at any resolution. `to_crop` is a transform of its `image`."""
    to_face = get_face_resize_transform(len(mask), FACE_IMAGE_SIZE)
    return warp_mask(mask, compose_transforms(to_face, to_crop), size)


def segment_face(face: FaceRecord, registry: Registry) -> Occlusions:
    """Run the segmenter on `face.image`."""
    box = np.array([0, 0, FACE_IMAGE_SIZE, FACE_IMAGE_SIZE])
    return segment_occlusions(
        registry.get_segmenter(), face.image, Face(box, face.coarse_landmarks, score=1)
    )


def hash_image(image: Image) -> str:
    return hashlib.sha256(image.tobytes()).hexdigest()[:20]


def decode_dataset_image(path: Path) -> Image:
    """Decode a data set's file with OpenCV, which releases the GIL, unlike `read_image`."""
    try:
        image = cv2.imdecode(np.frombuffer(path.read_bytes(), np.uint8), cv2.IMREAD_COLOR_RGB)
    except (OSError, cv2.error):
        image = None
    if image is None:
        raise InputError(f"The data set image {path} is missing or cannot be decoded.")
    return image


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Map in a thread pool that has ended on return, so that the process can fork safely."""
    executor = ThreadPoolExecutor()
    try:
        return list(executor.map(function, items))
    finally:
        executor.shutdown(cancel_futures=True)


def preload_faces(faces: Sequence[FaceRecord]) -> None:
    """Decode `faces` at full resolution and keep them in memory, for forked workers to share."""

    def preload_face(face: FaceRecord) -> None:
        face.source_image = face.read_full_resolution()
        _ = face.annotated_eyes

    map_in_threads(preload_face, faces)


def load_faces(root: Path, split: Split, registry: Registry | None = None) -> list[FaceRecord]:
    """Return one split of the CelebA tables in `root` or, without tables, of its photos.

    `registry` detects and segments the faces of plain photos. Tables need no model.
    """
    if not root.is_dir():
        raise InputError(f"The data directory {root} does not exist.")
    datasets = [name for name in TABLE_IMAGE_SIZES if (root / f"{name}.csv").is_file()]
    if not datasets:
        return _load_photo_directory(root, split, registry)
    return [face for name in datasets for face in _load_table(root, name, split)]


def list_split_files(directory: Path, split: Split) -> list[Path]:
    """Return the image files of one split. Every fifth file in name order is dev."""
    paths = list_image_files(directory) if directory.is_dir() else []
    return [path for index, path in enumerate(paths) if (index % 5 == 0) == (split == "dev")]


def load_scenes(root: Path, split: Split) -> list[Image]:
    """Return one split of the images without faces."""
    return map_in_threads(
        lambda path: read_image(path).rgb, list_split_files(root / "scenes", split)
    )


def _load_table(root: Path, dataset: str, split: Split) -> list[FaceRecord]:
    source_size = TABLE_IMAGE_SIZES[dataset]
    to_face = get_face_resize_transform(source_size, FACE_IMAGE_SIZE)
    parsing_paths = {path.stem: path for path in (root / f"{dataset}-labels").glob("*.png")}
    return [
        FaceRecord(
            root / dataset / row.file_name,
            split,
            row.has_glasses,
            transform_points(row.landmarks, to_face),
            row.identity,
            row.is_male,
            parsing_paths.get(Path(row.file_name).stem),
            source_size,
            dataset=dataset,
        )
        for row in read_face_table(root / f"{dataset}.csv")
        if row.split == split
    ]


def _load_photo_directory(root: Path, split: Split, registry: Registry | None) -> list[FaceRecord]:
    """Detect, align and classify faces. A fifth of the files, by a hash of the path, are dev."""
    template = get_portrait_template(FACE_IMAGE_SIZE)
    faces = []
    paths = list_image_files(root, recursive=True)
    for path in tqdm(paths, f"Detecting {split} faces", disable=None):
        is_dev = zlib.crc32(path.relative_to(root).as_posix().encode(errors="replace")) % 5 == 0
        if is_dev != (split == "dev"):
            continue
        image = read_image(path).rgb
        for occlusions in segment(image, registry=registry).faces:
            if not occlusions.has_face_mask:
                to_crop = template.estimate_transform(occlusions.face.landmarks)
                landmarks = transform_points(occlusions.face.landmarks, to_crop)
                crop = warp_image(image, to_crop, template.size)
                faces.append(
                    FaceRecord(path, split, occlusions.has_glasses, landmarks, source_image=crop)
                )
    return faces
