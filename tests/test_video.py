"""Removal in clips: tracking, temporal stability, and the API and command around them."""

from itertools import count, pairwise

import cv2
import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rgdm as api
from rgdm.evaluation.suites.video import measure_shot
from rgdm.evaluation.video_clips import Shot, write_test_clip
from rgdm.pipelines.detection import detect_faces
from rgdm.pipelines.removal.pipeline import RemovalPipeline
from rgdm.pipelines.video import editing, tracking
from rgdm.pipelines.video.tracks import Track, link_tracks
from rgdm.preprocessing.clip_io import Frame, open_clip
from rgdm.preprocessing.faces import Face
from rgdm.utils.resources import EXAMPLES_DIRECTORY

LANDMARKS = np.array([[0, 0], [40, 0], [20, 22], [4, 42], [36, 42]], float)


@pytest.fixture(scope="module")
def image_with_glasses(hopper):
    """A small face with glasses."""
    return cv2.resize(hopper[:400, 60:460], (160, 160), interpolation=cv2.INTER_AREA)


@pytest.fixture(scope="module")
def portrait(collins, registry):
    """A face without glasses, and its detection."""
    image = cv2.resize(collins[30:200, 75:245], (220, 220), interpolation=cv2.INTER_CUBIC)
    [occlusions] = RemovalPipeline.from_registry(registry).analyze_faces(image)
    return image, occlusions.face


def read_images(path):
    return [frame.image for frame in open_clip(path).read_frames()]


def write_lossless(images, path):
    first, *others = map(PIL.Image.fromarray, images)
    first.save(path, append_images=others, duration=33)
    return path


def run_tracker(registry, images):
    frames = (Frame(image, index / 30) for index, image in enumerate(images))
    return tracking.track_faces(registry.get_detector(), registry.get_segmenter(), frames)


def create_track(first_frame, frame_count, x, votes=(True,), shot_index=0):
    landmarks = LANDMARKS + [x, 0]
    glasses_votes = dict(zip(count(first_frame, 5), votes))
    face = Face(np.zeros(4), landmarks, 1)
    return Track(face, shot_index, first_frame, [landmarks] * frame_count, 0, glasses_votes)


def test_track_covers_frames_that_the_detector_misses(registry, image_with_glasses, monkeypatch):
    """Of the detections in frames 0, 16, 32 and 35, only the second succeeds."""
    calls = count()
    monkeypatch.setattr(
        tracking, "detect_faces", lambda *args: detect_faces(*args) if next(calls) == 1 else []
    )
    canvas = cv2.copyMakeBorder(image_with_glasses, 0, 0, 0, 80, cv2.BORDER_REPLICATE)
    [track] = run_tracker(registry, [np.roll(canvas, 2 * index, axis=1) for index in range(36)])
    assert (track.first_frame, track.last_frame) == (0, 35)
    assert all(track.expects_glasses(index) for index in range(36))
    path = np.array(track.landmarks) - track.landmarks[0]
    assert np.abs(path - np.arange(36)[:, None, None] * [2, 0]).max() < 1


def test_cut_starts_a_track_in_its_first_frame(registry, image_with_glasses, portrait):
    other = cv2.resize(portrait[0], image_with_glasses.shape[:2], interpolation=cv2.INTER_AREA)
    tracks = run_tracker(registry, [image_with_glasses] * 2 + [other] * 3)
    assert [(track.first_frame, track.last_frame) for track in tracks] == [(0, 1), (2, 4)]
    assert [(track.face_index, track.has_glasses) for track in tracks] == [(0, True), (0, False)]


def test_faces_are_numbered_by_appearance_and_keep_their_number():
    right, left = create_track(0, 10, 500), create_track(0, 10, 200)
    late, returning = create_track(5, 99, 0), create_track(90, 5, 520)
    after_cut = create_track(200, 5, 500, shot_index=1)
    link_tracks(tracks := [left, right, late, returning, after_cut][::-1])
    assert [track.face_index for track in tracks[::-1]] == [0, 1, 2, 1, 0]


@given(st.integers(1, 32), st.integers(-50, 50))
def test_short_gap_is_interpolated(gap, shift):
    [track] = link_tracks([create_track(0, 3, 0), create_track(3 + gap, 3, shift)])
    assert track.last_frame == gap + 5
    steps = np.diff([landmarks[0, 0] for landmarks in track.landmarks])
    assert np.allclose(steps[2:-2], shift / (gap + 1))


@pytest.mark.parametrize(
    ("votes", "expected"),
    [("10011", "11111"), ("00100", "00000"), ("10101", "11111"), ("11000", "11000")],
)
def test_short_runs_of_votes_are_overruled(votes, expected):
    [track] = link_tracks([create_track(0, 21, 0, [vote == "1" for vote in votes])])
    assert "".join(str(int(track.expects_glasses(5 * index))) for index in range(5)) == expected
    assert (track.expects_glasses(7) is None) == (expected == "11000")


def measure_removal(shot, tmp_path):
    frames = list(shot.render_frames())
    result = api.remove_glasses_from_video(
        write_lossless(frames, tmp_path / "a.png"), tmp_path / "b.png"
    )
    still = api.remove_glasses(shot.add_glasses(shot.portrait))
    outputs = read_images(result.path)
    assert all(np.array_equal(a[-40:], b[-40:]) for a, b in zip(frames, outputs, strict=True))
    return result, *(
        measure_shot(shot, images, still.image, still.mask) for images in (frames, outputs)
    )


def test_blinks_do_not_lag_and_the_edit_does_not_flicker(portrait, tmp_path):
    result, before, after = measure_removal(Shot(*portrait, 16, "clear", True, 3), tmp_path)
    assert (result.status, result.frame_count) == ("removed", 16)
    assert not result.faces[0].eyes_invented
    assert max(after.residues) < 0.3
    assert min(after.eye_responses) > 0.75
    assert np.mean(after.temporal_errors) < 0.7 * np.mean(before.temporal_errors)


def test_generated_eyes_are_stable_when_the_segmenter_misses(portrait, tmp_path, monkeypatch):
    segment_faces, calls = editing.segment_faces, count()

    def miss_after_first_call(segmenter, image, faces):
        return segment_faces(segmenter, portrait[0] if next(calls) else image, faces)

    monkeypatch.setattr(editing, "segment_faces", miss_after_first_call)
    result, before, after = measure_removal(Shot(*portrait, 17, "dark", seed=3), tmp_path)
    assert next(calls) > 1
    assert result.faces[0].eyes_invented
    assert max(after.residues) < 0.15
    assert max(after.eye_drifts) < 15  # sharp eyes: a fraction of a pixel gives several levels
    assert np.mean(after.temporal_errors) < 0.6 * np.mean(before.temporal_errors)


def test_glasses_stay_off_while_the_face_leaves_the_frame(portrait, tmp_path):
    image, face = portrait
    worn = Shot(image, face, 1, "dark", seed=3).add_glasses(image)
    shifts = range(0, round(face.eyes[1, 0]), 20)  # until only half of one lens remains
    clean, inputs = (
        [np.pad(item, ((0, 0), (0, shift), (0, 0)), "edge")[:, shift:] for shift in shifts]
        for item in (image, worn)
    )
    result = api.remove_glasses_from_video(
        write_lossless(inputs, tmp_path / "a.png"), tmp_path / "b.png"
    )
    for expected, before, after in zip(clean, inputs, read_images(result.path), strict=True):
        assert cv2.norm(after, expected) < 0.5 * cv2.norm(before, expected)


def test_only_the_selected_face_is_edited(image_with_glasses, tmp_path):
    images = [
        np.roll(np.hstack([image_with_glasses, image_with_glasses[:, ::-1]]), index, axis=0)
        for index in range(2)
    ]
    path, fractions = write_lossless(images, tmp_path / "a.png"), []
    result = api.remove_glasses_from_video(
        path, tmp_path / "b.png", faces=[1], progress=fractions.append
    )
    assert [face.removed for face in result.faces] == [False, True]
    is_changed = np.not_equal(read_images(result.path), images).any(axis=(1, 3))
    assert is_changed[:, 160:].any(axis=1).all()
    assert not is_changed[:, :160].any()
    assert fractions[-1] == 1
    assert all(first <= second for first, second in pairwise(fractions))
    with pytest.raises(api.InputError, match="2 faces have glasses"):
        api.remove_glasses_from_video(
            path, tmp_path / "c.png", reference=EXAMPLES_DIRECTORY / "collins.jpg"
        )


def test_glare_mode_writes_nothing_for_sunglasses(portrait, tmp_path):
    write_test_clip(Shot(*portrait, 2, "dark", seed=3).render_frames(), path := tmp_path / "a.mp4")
    result = api.remove_glasses_from_video(path, tmp_path / "b.mp4", mode="glare")
    assert (result.status, result.path) == ("sunglasses", None)
    assert list(tmp_path.iterdir()) == [path]


def test_output_path_is_validated_and_survives_a_cancellation(image_with_glasses, tmp_path):
    write_test_clip([image_with_glasses] * 2, path := tmp_path / "a.mp4")
    for output_path, message in (
        (path, "would replace the input"),
        (tmp_path / "b.gif", "must have one of the suffixes .mp4"),
        (tmp_path, "is a directory"),
    ):
        with pytest.raises(api.InputError, match=message):
            api.remove_glasses_from_video(path, output_path)

    def cancel_while_writing(_):
        if list(tmp_path.glob(".*.partial")):
            raise KeyboardInterrupt

    (tmp_path / "b.mp4").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        api.remove_glasses_from_video(path, tmp_path / "b.mp4", progress=cancel_while_writing)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.mp4", "b.mp4"]
    assert (tmp_path / "b.mp4").read_text() == "earlier"


def test_command_processes_clips_like_images(rgdm, image_with_glasses, portrait, tmp_path):
    (inputs := tmp_path / "in").mkdir()
    write_test_clip([image_with_glasses] * 2, inputs / "a.MOV")
    write_test_clip([portrait[0]], inputs / "b.mp4")
    (inputs / "c.mp4").write_bytes((inputs / "a.MOV").read_bytes()[:-200])
    arguments = "remove", inputs, "-o", tmp_path / "out", "--json"
    exit_status, records, _ = rgdm(*arguments)
    assert exit_status == 1
    assert [record["status"] for record in records] == ["removed", "no-glasses", "error"]
    assert [record.get("frame_count") for record in records] == [2, 1, None]
    assert "truncated" in records[2]["error"]
    [output_path] = (tmp_path / "out").iterdir()
    assert output_path.name == "a.MOV"

    modification_time = output_path.stat().st_mtime_ns
    assert rgdm("remove", inputs / "a.MOV", *arguments[2:])[1] == records[:1]
    assert "--overwrite" in rgdm("remove", inputs / "a.MOV", *arguments[2:], "--seed", 1)[2]
    assert output_path.stat().st_mtime_ns == modification_time
