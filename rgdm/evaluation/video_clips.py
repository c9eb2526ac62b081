"""Builds test clips from still portraits, with known motion, noise, lighting, blinks and cuts."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from rgdm.data.synthesis.glasses import LensType, render_glasses
from rgdm.pipelines.removal.resampling import blur_array, smoothstep
from rgdm.preprocessing.clip_io import Frame
from rgdm.preprocessing.clip_io.video_encoding import encode_frames
from rgdm.preprocessing.faces import Face
from rgdm.preprocessing.types import Array, Image, Mask, Points

FRAME_RATE, CRF = 30, 18
NOISE_SIGMA = 3.0  # levels of 255, before compression
LIGHTING_AMPLITUDE = 0.12
BLINK_PERIOD, BLINK_START = 45, 10  # frames
BLINK_CLOSURES = 0.5, 1.0, 1.0, 0.6, 0.25
GAZE_START = 22  # the frame of each period from which the eyes look aside

# Lengths in interocular distances.
SWAY_AMPLITUDES = 0.22, 0.08
PARALLAX_AMPLITUDE = 0.12  # of the nose against the ears, as in a turn of the head
HEAD_RADII = 1.7, 2.8  # the head moves fully inside the first, and the background not at all
GAZE_SHIFT, LID_TRAVEL = 0.04, 0.11
ROLL_AMPLITUDE, ZOOM_AMPLITUDE = math.radians(3), 0.03


@dataclass(frozen=True, eq=False)
class Shot:
    """A portrait in motion.

    Attributes:
        portrait: H x W x 3 `uint8`, of the clip's size.
        face: in `portrait`.
        lens_type: of the synthetic glasses, or None if `portrait` has real ones.
        blinks: whether the eyes blink and look aside.
        seed: of the glasses and of the noise.
    """

    portrait: Image
    face: Face
    frame_count: int
    lens_type: LensType | None = None
    blinks: bool = False
    seed: int = 0
    noise_sigma: float = NOISE_SIGMA

    def render_frames(self) -> Iterator[Image]:
        rng = np.random.default_rng(self.seed)
        grid = np.indices(self.portrait.shape[1::-1], np.float32).T
        stills: dict[tuple[float, bool], Image] = {}
        for index in range(self.frame_count):
            pose = self.get_eye_pose(index)
            if pose not in stills:
                stills[pose] = self.add_glasses(self.render_eyes(*pose))
            points = grid + self._get_displacement(grid, index)
            frame = _remap(stills[pose], points) * np.float32(self.get_lighting(index))
            frame += self.noise_sigma * rng.standard_normal((*frame.shape[:2], 1), np.float32)
            yield np.rint(frame.clip(0, 255)).astype(np.uint8)

    def stabilize(self, frame: Image, index: int, region: tuple[slice, slice]) -> Array:
        """Return `region` of the portrait as a frame shows it, without the motion: `float32`."""
        grid = np.indices(self.portrait.shape[1::-1], np.float32).T[region]
        points = grid
        for _ in range(6):  # the displacement is a contraction
            points = grid - self._get_displacement(points, index)
        return _remap(frame.astype(np.float32), points)

    def get_lighting(self, index: int) -> float:
        return 0.95 + LIGHTING_AMPLITUDE * math.sin(index / 14)

    def get_eye_pose(self, index: int) -> tuple[float, bool]:
        """Return the eyelids' closure in [0, 1], and whether the eyes look aside."""
        if not self.blinks:
            return 0, False
        phase = index % BLINK_PERIOD
        return dict(enumerate(BLINK_CLOSURES, BLINK_START)).get(phase, 0), phase >= GAZE_START

    def render_eyes(self, closure: float, looks_aside: bool) -> Image:
        """Return the portrait with the upper lids stretched downward, and the irises shifted."""
        unit = self.face.interocular_distance
        points = np.indices(self.portrait.shape[1::-1], np.float32).T.copy()
        for eye in self.face.eyes:
            x, y = np.moveaxis(points - eye, 2, 0) / unit
            lid = smoothstep(np.abs(x), 0.28, 0.08) * np.interp(y, (-0.16, 0.06, 0.09), (0, 1, 0))
            iris = smoothstep(np.hypot(x, 1.6 * y), 0.2, 0.08)
            points[..., 1] -= closure * LID_TRAVEL * unit * lid
            points[..., 0] -= looks_aside * GAZE_SHIFT * unit * iris
        return _remap(self.portrait, points)

    def get_eye_mask(self) -> Mask:
        """Return the H x W pixels of `portrait` that a blink covers."""
        offsets = np.indices(self.portrait.shape[1::-1]).T[:, :, None] - self.face.eyes
        x, y = np.moveaxis(offsets, 3, 0) / self.face.interocular_distance
        return np.asarray((np.hypot(x / 0.16, y / 0.08) < 1).any(axis=2))

    def add_glasses(self, image: Image) -> Image:
        if self.lens_type is None:
            return image
        rng = np.random.default_rng(self.seed)
        return render_glasses(image, self.face.landmarks, rng, self.lens_type, True).image

    def _get_displacement(self, points: Points, index: int) -> Array:
        """Return the offsets from the H x W x 2 `points` of a frame to those of the portrait."""
        unit, phase = self.face.interocular_distance, 2 * math.pi * index / FRAME_RATE
        offsets = points - self.face.landmarks.mean(axis=0).astype(np.float32)
        x, y = offsets[..., 0] / unit, offsets[..., 1] / unit
        radius = np.hypot(x, y / 1.3)
        roll, zoom = ROLL_AMPLITUDE * math.sin(0.4 * phase), ZOOM_AMPLITUDE * math.sin(0.3 * phase)
        parallax = PARALLAX_AMPLITUDE * math.sin(0.45 * phase) * np.exp(-(radius**2))
        x_shift = SWAY_AMPLITUDES[0] * math.sin(0.5 * phase) + zoom * x - roll * y + parallax
        y_shift = SWAY_AMPLITUDES[1] * math.sin(0.8 * phase) + zoom * y + roll * x
        weight = unit * smoothstep(radius, *HEAD_RADII[::-1])
        return np.dstack([weight * x_shift, weight * y_shift]).astype(np.float32)


def place_portrait(image: Image, size: tuple[int, int]) -> Image:
    """Return a square `image` at 5/6 of the height of a frame of `size`, on its blurred edges."""
    side = size[1] * 5 // 6
    portrait = cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)
    top, left = size[1] - side, (size[0] - side) // 2
    frame = cv2.copyMakeBorder(portrait, top, 0, left, size[0] - side - left, cv2.BORDER_REPLICATE)
    frame = blur_array(frame, side / 50).astype(np.uint8)
    frame[top:, left : left + side] = portrait
    return frame


def render_clip(shots: Sequence[Shot]) -> Iterator[Image]:
    for shot in shots:
        yield from shot.render_frames()


def write_test_clip(frames: Iterable[Image], path: Path) -> None:
    """Encode RGB `frames` as a phone would: H.264 in BT.709, at about its quality."""
    timed_frames = (Frame(image, index / FRAME_RATE) for index, image in enumerate(frames))
    encode_frames(timed_frames, path, CRF)


def _remap(image: Array, points: Array) -> Array:
    points = np.ascontiguousarray(points, np.float32)
    return cv2.remap(image, points, None, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
