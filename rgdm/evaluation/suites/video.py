"""Evaluates removal in clips against editing each frame independently: stability, speed, memory."""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, cycle, islice, pairwise
from pathlib import Path

import cv2
import numpy as np

from rgdm.data.synthesis.glasses import LensType
from rgdm.evaluation.benchmark.checkout import Checkout
from rgdm.evaluation.hardware import describe_hardware
from rgdm.evaluation.records import Number, Paragraph, Percentage, Report, Section, Table, Value
from rgdm.evaluation.video_clips import (
    NOISE_SIGMA,
    Shot,
    place_portrait,
    render_clip,
    write_test_clip,
)
from rgdm.pipelines.removal.pipeline import RemovalPipeline, remove_glasses
from rgdm.pipelines.video.pipeline import remove_glasses_from_video
from rgdm.preprocessing.clip_io import ClipOutput, Frame, open_clip
from rgdm.preprocessing.clip_io.types import FrameEditor
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.faces import get_largest_face
from rgdm.preprocessing.image_io import list_image_files, read_image
from rgdm.preprocessing.types import Array, Image, Mask
from rgdm.registry import Registry

FRAME_SIZE, FRAME_COUNT, LONG_CLIP_FACTOR = (1280, 720), 30, 10
# Each shot's directory, the index of its portrait there, and its synthetic lenses.
CLIPS: dict[str, list[tuple[str, int, LensType | None]]] = {
    "synthetic clear lenses, blink and gaze": [("ffhq/no-glasses", 4, "clear")],
    "synthetic dark lenses": [("ffhq/no-glasses", 7, "dark")],
    "real glasses, with a cut": [("ffhq/glasses", 3, None), ("ffhq/glasses", 5, None)],
}
INPUT, INDEPENDENT, TRACKED, FLOOR = "input", "independent", "tracked", "floor"
GLASSES_SEED = 3
MIN_GLASSES_CONTRAST = 20  # levels of 255
MAX_RESIDUE = 0.5


@dataclass(frozen=True)
class ShotMetrics:
    """Values for each frame of a shot, or for each pair of consecutive frames."""

    temporal_errors: list[float]
    residues: list[float]
    eye_responses: list[float]  # only where the eyes move
    eye_drifts: list[float]  # only behind dark lenses


def evaluate_video(data_directory: Path, registry: Registry) -> Report:
    """Build the clips of `CLIPS` from the portraits in `data_directory`, and measure them."""
    clips = {name: _create_shots(data_directory, CLIPS[name], registry) for name in CLIPS}
    stability_rows: list[list[Value]] = []
    speed_rows: list[list[Value]] = []
    with tempfile.TemporaryDirectory() as directory:
        paths = {key: Path(directory, f"{key}.mp4") for key in (INPUT, INDEPENDENT, TRACKED, FLOOR)}
        for name, shots in clips.items():
            write_test_clip(render_clip(shots), paths[INPUT])
            stills = [
                remove_glasses(shot.add_glasses(shot.portrait), registry=registry) for shot in shots
            ]
            _write_floor(shots, [still.image for still in stills], paths)
            speed_rows.append([name, *_compare_speed(paths, registry)])
            frames = {
                key: [frame.image for frame in open_clip(paths[key]).read_frames()] for key in paths
            }
            metrics = {}
            for key, images in frames.items():
                remaining = iter(images)
                metrics[key] = [
                    measure_shot(
                        shot, list(islice(remaining, shot.frame_count)), still.image, still.mask
                    )
                    for shot, still in zip(shots, stills, strict=True)
                ]
            stability_rows += _create_stability_rows(name, metrics)
            speed_rows[-1].append(_measure_unedited_psnr(frames[INPUT], frames[TRACKED], shots))
        memory_section = _measure_memory(frames[INPUT], Path(directory), registry)
    sections = [
        Section("", [_describe_clips()]),
        _create_stability_section(stability_rows),
        _create_speed_section(speed_rows, registry),
        memory_section,
    ]
    return Report("video", "Video", sections)


def measure_shot(
    shot: Shot, frames: Sequence[Image], still_result: Image, edit_mask: Mask
) -> ShotMetrics:
    """Measure `frames`, given the result and the mask of removal on the shot's still portrait."""
    left, top, width, height = cv2.boundingRect(edit_mask.view(np.uint8))
    region = np.s_[top : top + height, left : left + width]
    images = [
        shot.stabilize(frame, index, region) / shot.get_lighting(index)
        for index, frame in enumerate(frames)
    ]
    errors = [
        np.abs(second - first)[edit_mask[region]].mean() for first, second in pairwise(images)
    ]

    target = (shot.portrait if shot.lens_type else still_result)[region].astype(np.float32)
    glasses = shot.add_glasses(shot.portrait)[region] - target
    glasses *= np.abs(glasses).max(axis=2, keepdims=True) > MIN_GLASSES_CONTRAST
    residues = [_project(image - target, glasses) for image in images]

    eye_mask, poses = shot.get_eye_mask()[region], list(map(shot.get_eye_pose, range(len(frames))))
    eyes = {
        pose: shot.render_eyes(*pose)[region][eye_mask].astype(np.float32) for pose in set(poses)
    }
    responses = [
        _project((images[index + 1] - images[index])[eye_mask], eyes[pose] - eyes[previous_pose])
        for index, (previous_pose, pose) in enumerate(pairwise(poses))
        if pose != previous_pose
    ]
    drifts = [np.abs(image - images[0])[eye_mask].mean() for image in images]
    return ShotMetrics(errors, residues, responses, drifts if shot.lens_type == "dark" else [])


def _project(values: Array, direction: Array) -> float:
    return float((values * direction).sum() / (direction**2).sum())


def _create_shots(
    data_directory: Path, sources: Sequence[tuple[str, int, LensType | None]], registry: Registry
) -> list[Shot]:
    shots = []
    for name, index, lens_type in sources:
        directory = data_directory / name
        if not (paths := list_image_files(directory) if directory.is_dir() else []):
            raise InputError(f"The video evaluation needs portraits in {directory}.")
        path = paths[index % len(paths)]
        portrait = place_portrait(read_image(path).rgb, FRAME_SIZE)
        analysis = RemovalPipeline.from_registry(registry).analyze_faces(portrait)
        if not (face := get_largest_face([occlusions.face for occlusions in analysis])):
            raise InputError(f"No face was found in {path}.")
        frame_count = FRAME_COUNT // len(sources)
        shots.append(
            Shot(portrait, face, frame_count, lens_type, lens_type == "clear", GLASSES_SEED)
        )
    return shots


def _write_floor(shots: Sequence[Shot], results: Sequence[Image], paths: dict[str, Path]) -> None:
    images = render_clip(
        [
            replace(shot, portrait=result, noise_sigma=0, lens_type=None)
            for shot, result in zip(shots, results, strict=True)
        ]
    )

    def replace_frame(frame: Frame) -> Mask:
        frame.image[:] = next(images)
        return np.ones(frame.image.shape[:2], bool)

    _rewrite_clip(paths[INPUT], paths[FLOOR], replace_frame)


def _rewrite_clip(source: Path, target: Path, edit_frame: FrameEditor) -> None:
    with target.open("w+b") as file:
        open_clip(source).write(ClipOutput(file, target.suffix), edit_frame)


def _compare_speed(paths: dict[str, Path], registry: Registry) -> list[Value]:
    """Write both outputs. Return their frame rates, and the ratios of those and of CPU time."""

    def edit_frame(frame: Frame) -> Mask:
        result = remove_glasses(frame.image, registry=registry)
        frame.image[:] = result.image
        return result.mask

    def measure_seconds(function: Callable[[], object]) -> Array:
        start = np.array([time.perf_counter(), time.process_time()])
        function()
        return np.asarray([time.perf_counter(), time.process_time()] - start)

    independent = measure_seconds(
        lambda: _rewrite_clip(paths[INPUT], paths[INDEPENDENT], edit_frame)
    )
    tracked = measure_seconds(
        lambda: remove_glasses_from_video(paths[INPUT], paths[TRACKED], registry=registry)
    )
    frame_rates = [Number(FRAME_COUNT / seconds[0], 1) for seconds in (independent, tracked)]
    return [*frame_rates, *(Number(ratio, 1, "×") for ratio in independent / tracked)]


def _measure_unedited_psnr(
    inputs: Sequence[Image], outputs: Sequence[Image], shots: Sequence[Shot]
) -> Number:
    top = round(max(shot.face.landmarks[:, 1].max() for shot in shots))
    errors = [
        cv2.norm(first[top:], second[top:], cv2.NORM_L2SQR) / first[top:].size
        for first, second in zip(inputs, outputs, strict=True)
    ]
    return Number(10 * np.log10(255**2 / np.mean(errors)), 1, "dB")


def _create_stability_rows(name: str, metrics: dict[str, list[ShotMetrics]]) -> list[list[Value]]:
    rows: list[list[Value]] = []
    for key, shots in metrics.items():
        errors, residues, responses, drifts = (
            list(chain.from_iterable(values))
            for values in zip(*(vars(shot).values() for shot in shots), strict=True)
        )
        row: list[Value] = [f"{name}: {key}", Number(np.mean(errors), 2), Number(max(errors), 2)]
        if key in (INPUT, FLOOR):
            rows.append(row + [None] * 4)
            continue
        row += [int(np.greater(residues, MAX_RESIDUE).sum()), Percentage(max(residues), 0)]
        row.append(Percentage(min(responses), 0) if responses else None)
        rows.append([*row, Number(max(drifts), 1) if drifts else None])
    return rows


def _describe_clips() -> Paragraph:
    return Paragraph(
        "From `rgdm evaluate video`. **No real footage was measured.** Each clip is {frame_count} "
        "frames of 1280×720 H.264, made from FFHQ portraits that no model was trained on: the head "
        "sways, rolls, zooms and turns slightly against a fixed background, the exposure varies, "
        "and noise with σ = {noise} is added before compression. *Independent* is "
        "`remove_glasses` on every frame, with one seed and the same encoder; *tracked* is "
        "`remove_glasses_from_video`. All values are from the decoded files.",
        {"frame_count": FRAME_COUNT, "noise": Number(NOISE_SIGMA, 0)},
    )


def _create_stability_section(rows: Sequence[Sequence[Value]]) -> Section:
    columns = ["clip", "error", "worst error", "frames with glasses", "worst residue"]
    definitions = Paragraph(
        "*Error* is the mean absolute difference of consecutive frames, in levels of 255, inside "
        "the mask of the still photo's removal and after the known motion and exposure are undone. "
        "The *floor* is a clip without any flicker: the still's result in the same motion, without "
        "noise, through the same encoder. *Residue* is the fraction of the glasses' contrast that "
        "a frame retains, against the clean portrait or, for real glasses, the still's result; a "
        "frame has glasses above {max_residue}. *Eye response* is the least fraction of an "
        "eyelid's or iris's step that appears in the same frame. *Eye drift* is the largest mean "
        "difference of generated eyes from those of the first frame.",
        {"max_residue": Percentage(MAX_RESIDUE, 0)},
    )
    return Section("Stability", [Table([*columns, "eye response", "eye drift"], rows), definitions])


def _create_speed_section(rows: Sequence[Sequence[Value]], registry: Registry) -> Section:
    columns = ["clip", "independent, frames/s", "tracked, frames/s", "ratio", "ratio of CPU time"]
    protocol = Paragraph(
        "File to file with the models loaded, on {hardware}. The PSNR is of the tracked output "
        "against the input, below the mouth, where only re-encoding changes pixels.",
        {"hardware": describe_hardware(registry.device)},
    )
    return Section("Speed", [Table([*columns, "unedited PSNR"], rows), protocol])


def _measure_memory(frames: Sequence[Image], directory: Path, registry: Registry) -> Section:
    checkout = Checkout(
        "current", None, {"weights": registry.weights, "device": str(registry.device)}
    )
    counts, peaks = (FRAME_COUNT, LONG_CLIP_FACTOR * FRAME_COUNT), []
    for count in counts:
        path = directory / f"{count}.mp4"
        write_test_clip(islice(cycle([*frames, *frames[::-1]]), count), path)
        peaks.append(checkout.run_command("remove", path, "-o", directory / "output").peak_bytes)
    rows: list[list[Value]] = [
        [count, Number(peak / 1e9, 2, "GB"), Percentage(peak / peaks[0] - 1)]
        for count, peak in zip(counts, peaks, strict=True)
    ]
    protocol = Paragraph(
        "Peak resident memory of `rgdm remove` on the last clip, played to and fro."
    )
    return Section("Memory", [Table(["frames", "peak memory", "growth"], rows), protocol])
