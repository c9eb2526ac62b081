"""Reading and rewriting clips, with an editor that paints a rectangle in place of the models."""

import subprocess
import sys
from fractions import Fraction

import av
import cv2
import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageCms, ImageSequence

from rgdm import InputError
from rgdm.preprocessing.clip_io import (
    ClipLimits,
    ClipOutput,
    detect_clip_suffix,
    open_clip,
    read_clip_comment,
)
from rgdm.preprocessing.clip_io.palettes import convert_to_indexed

TIMESTAMPS = [0, 33, 66, 150, 160, 400]  # milliseconds, at a variable rate
REGION, COLOR = np.s_[8:24, 4:20], (200, 120, 90)
HLG_TAGS = {"color_range": 1, "color_primaries": 9, "color_trc": 18, "colorspace": 9}
FULL_RANGE_TAGS = {"color_range": 2, "color_primaries": 1, "color_trc": 1, "colorspace": 1}
COMMENT = 'key [{"status": "removed"}]' * 12


def create_image(index=0, size=(96, 64)):
    colors = np.random.default_rng(0).integers(40, 215, (3, 4, 3), np.uint8)
    return np.roll(cv2.resize(colors, size), index, axis=0)


def write_video(path, codec="libx264", pixel_format="yuv420p", size=(96, 64), **options):
    with av.open(str(path), "w", options.get("muxer"), None, options.get("flags")) as container:
        container.metadata.update(options.get("metadata", {}))
        encoder_options = {"x265-params": "log-level=none"} if codec == "libx265" else {}
        stream = container.add_stream(codec, 30, encoder_options)
        stream.cctx.sample_aspect_ratio = options.get("pixel_aspect", 1)
        context = stream.cctx
        context.width, context.height, context.pix_fmt = *size, pixel_format
        stream.time_base = context.time_base = Fraction(1, 1000)
        for tag, value in options.get("tags", {}).items():
            setattr(context, tag, value)
        if "rotation" in options:
            stream.set_display_rotation(*options["rotation"])
        audio_streams = [container.add_stream(name, 48000) for name in options.get("audio", ())]
        for audio_stream in audio_streams:
            samples = np.sin(np.arange(24000, dtype=np.float32) / 9)[None] / 2
            frame = av.AudioFrame.from_ndarray(samples, "flt", "mono")
            frame.sample_rate, frame.pts = 48000, 0
            container.mux(audio_stream.encode(frame) + audio_stream.encode(None))
        for index, timestamp in enumerate(options.get("timestamps", TIMESTAMPS)):
            alpha = np.tile(np.linspace(0, 255, size[0]).astype(np.uint8), (size[1], 1))
            frame = av.VideoFrame.from_ndarray(
                np.dstack([create_image(index, size), alpha]), "rgba"
            )
            frame.pts, frame.time_base = timestamp, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def paint_region(frame):
    mask = np.zeros(frame.image.shape[:2], bool)
    frame.image[REGION], mask[REGION] = COLOR, True
    return mask


def rewrite(path, suffix=None, edit_frame=paint_region, strip_metadata=False):
    output_path = path.with_name(f"output{suffix or detect_clip_suffix(path)}")
    with output_path.open("w+b") as file:
        output = ClipOutput(file, output_path.suffix, strip_metadata, lambda: COMMENT, 600)
        open_clip(path).write(output, edit_frame)
    return output_path


def read_images(path):
    return np.array([frame.image for frame in open_clip(path).read_frames()], int)


def describe_video(path):
    """Return everything that a rewrite must keep, other than the pixels."""
    with av.open(str(path)) as container:
        frames = [
            (frame.time, frame.width, frame.height, frame.rotation, frame.format.name)
            + tuple(getattr(frame, tag) for tag in HLG_TAGS)
            for frame in container.decode(video=0)
        ]
    with av.open(str(path)) as container:
        audio = [
            (packet.stream_index, packet.pts * packet.time_base, bytes(packet))
            for packet in container.demux()
            if packet.stream.type == "audio" and packet.size
        ]
        return frames, sorted(audio), container.streams.video[0].sample_aspect_ratio


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("silent.mp4", {}),
        ("full-range.mp4", {"tags": FULL_RANGE_TAGS, "audio": ["aac", "libmp3lame"]}),
        ("late-start.mp4", {"timestamps": [500, 540, 580, 620], "audio": ["aac"]}),
        (
            "phone.MOV",
            {
                "codec": "libx265",
                "pixel_format": "yuv420p10le",
                "tags": HLG_TAGS,
                "rotation": (-90,),
                "audio": ["aac"],
            },
        ),
        (
            "camera.mov",
            {"codec": "prores_ks", "pixel_format": "yuv422p10le", "audio": ["pcm_s16le"]},
        ),
        ("anamorphic.mp4", {"pixel_aspect": Fraction(4, 3)}),
        ("anamorphic.mkv", {"pixel_aspect": Fraction(4, 3)}),
        ("odd.mp4", {"pixel_format": "yuv444p", "size": (95, 63)}),
        ("odd.webm", {"codec": "libvpx-vp9", "size": (95, 63), "audio": ["libopus"]}),
        ("hdr.webm", {"codec": "libsvtav1", "pixel_format": "yuv420p10le", "tags": HLG_TAGS}),
        ("browser.webm", {"muxer": "matroska", "audio": ["libopus"]}),
    ],
)
def test_video_keeps_timing_tags_audio_and_unedited_pixels(tmp_path, name, options):
    path = write_video(tmp_path / name, **options)
    output_path = rewrite(path)
    assert describe_video(output_path) == describe_video(path)
    with av.open(str(path)) as source, av.open(str(output_path)) as output:
        # With B-frames and a variable rate, FFmpeg gives the source too short a duration.
        end_time = max(source.duration / av.time_base, describe_video(path)[0][-1][0] + 1 / 30)
        assert output.duration / av.time_base == pytest.approx(end_time, abs=1 / 60)
    expected, actual = read_images(path), read_images(output_path)
    assert np.abs(actual[:, 10:22, 6:18] - COLOR).mean() < 2
    assert np.abs(actual - expected)[:, 32:].mean() < 1.5
    assert read_clip_comment(output_path) == COMMENT


@pytest.mark.parametrize(
    ("rotation", "transform"),
    [
        ((90,), np.rot90),
        ((180,), lambda image: image[::-1, ::-1]),
        ((-90,), lambda image: np.rot90(image, -1)),
        ((0, True), np.fliplr),
    ],
)
def test_frames_are_read_as_displayed(tmp_path, rotation, transform):
    [coded, *_] = read_images(write_video(tmp_path / "coded.mp4"))
    [displayed, *_] = read_images(write_video(tmp_path / "flagged.mp4", rotation=rotation))
    assert np.array_equal(displayed, transform(coded))


def test_webm_keeps_its_alpha(tmp_path):
    path = rewrite(write_video(tmp_path / "sticker.webm", "libvpx-vp9", "yuva420p"))
    with av.open(str(path)) as container:
        [frame] = av.CodecContext.create("libvpx-vp9", "r").decode(next(container.demux()))
    assert np.abs(frame.to_ndarray(format="rgba")[..., 3] - np.linspace(0, 255, 96)).max() < 6


@pytest.mark.parametrize("strip_metadata", [False, True])
def test_location_is_dropped(tmp_path, strip_metadata):
    location = "+48.8584+002.2945/"
    metadata = {"title": "Été", "location": location, "com.apple.quicktime.location": location}
    flags = {"movflags": "use_metadata_tags"}
    path = write_video(tmp_path / "clip.mov", metadata=metadata, flags=flags)
    assert location.encode() in path.read_bytes()
    with av.open(str(rewrite(path, strip_metadata=strip_metadata))) as container:
        assert "48.8" not in str(container.metadata)
        assert container.metadata.get("title") == (None if strip_metadata else "Été")


def test_audio_that_ffmpeg_does_not_know_is_left_out_beside_other_audio(tmp_path):
    """As an iPhone's spatial audio is."""
    path = write_video(tmp_path / "clip.mov", audio=["aac", "alac"])
    path.write_bytes(path.read_bytes().replace(b"alac", b"zzzz"))
    with av.open(str(rewrite(path))) as container:
        assert [stream.cctx.name for stream in container.streams.audio] == ["aac"]


def test_container_that_cannot_hold_the_audio_is_refused(tmp_path):
    assert len(read_images(rewrite(write_video(tmp_path / "silent.mp4"), ".webm"))) == 6
    with pytest.raises(InputError, match="webm cannot hold the aac audio"):
        rewrite(write_video(tmp_path / "clip.mp4", audio=["aac"]), ".webm")


def write_animation(path, has_alpha=False, **options):
    images = []
    for index in range(4):
        image = PIL.Image.fromarray(create_image(3 * index)).quantize(200).convert("RGBA")
        if has_alpha and index:  # a hole that moves, and that the first frame lacks
            image.paste((0, 0, 0, 0), (20 * index, 40, 20 * index + 15, 60))
        images.append(image if has_alpha else image.convert("RGB"))
    options = {"duration": [40, 200, 70, 1000], "lossless": True} | options
    images[0].save(path, save_all=True, append_images=images[1:], **options)
    return path


def read_animation(path):
    with PIL.Image.open(path) as image:
        frames = [
            (np.array(frame.convert("RGBA"), int), frame.info["duration"])
            for frame in ImageSequence.Iterator(image)
        ]
    with PIL.Image.open(path) as image:
        pixels, durations = zip(*frames, strict=True)
        return np.array(pixels), (durations, image.info.get("loop"), image.info.get("icc_profile"))


PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("once.gif", {}),
        ("loop.gif", {"loop": 3}),
        ("clip.png", {"loop": 2, "icc_profile": PROFILE}),
        ("alpha.png", {"has_alpha": True}),
        ("clip.webp", {"loop": 5, "icc_profile": PROFILE}),
        ("alpha.webp", {"has_alpha": True}),
    ],
)
def test_animation_keeps_timing_alpha_and_unedited_pixels(tmp_path, name, options):
    path = write_animation(tmp_path / name, **options)
    output_path = rewrite(path)
    (expected, expected_tags), (actual, actual_tags) = map(read_animation, (path, output_path))
    expected[:, *REGION, :3] = COLOR
    assert actual_tags == expected_tags
    assert np.array_equal(actual[..., 3], expected[..., 3])
    assert np.array_equal(actual[actual[..., 3] > 0], expected[expected[..., 3] > 0])
    assert read_clip_comment(output_path) == COMMENT


def test_gif_keeps_moving_transparency(tmp_path):
    images = [PIL.Image.new("RGBA", (48, 48)) for _ in range(3)]
    for index, image in enumerate(images):
        image.paste((255, 0, 0, 255), (10 * index, 30, 10 * index + 10, 40))
    images[0].save(tmp_path / "a.gif", append_images=images[1:], duration=50, disposal=2)
    actual, _ = read_animation(rewrite(tmp_path / "a.gif", edit_frame=lambda _: None))
    assert np.array_equal(actual[..., 3], np.array(images)[..., 3])


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp"])
def test_equal_frames_are_not_merged(tmp_path, suffix):
    def clear_frame(frame):
        frame.image[:] = 90
        return np.ones(frame.image.shape[:2], bool)

    path = write_animation(tmp_path / f"clip{suffix}", lossless=False)
    pixels, (durations, *_) = read_animation(rewrite(path, edit_frame=clear_frame))
    assert durations == (40, 200, 70, 1000)
    assert np.abs(pixels[..., :3] - 90).max() <= 1


@given(st.integers(1, 256), st.integers(0, 2**32 - 1))
def test_palette_keeps_unedited_colors_exactly(color_count, seed):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 256, (color_count, 3), np.uint8)[
        rng.integers(color_count, size=(64, 64))
    ]
    changed_mask = rng.random((64, 64)) < 0.2
    image[changed_mask] = rng.integers(0, 256, (changed_mask.sum(), 3))
    indexed = convert_to_indexed(image, np.ones((64, 64), bool), changed_mask, False)
    assert np.array_equal(np.array(indexed.convert("RGB"))[~changed_mask], image[~changed_mask])


@pytest.mark.parametrize("fraction", [0.6, 0.95])
@pytest.mark.parametrize("name", ["a.mp4", "streamable.mp4", "a.webm", "a.gif", "a.png", "a.webp"])
def test_truncated_clip_is_refused(tmp_path, name, fraction):
    path = tmp_path / name
    if path.suffix in (".mp4", ".webm"):
        flags = {"movflags": "faststart"} if name == "streamable.mp4" else None
        write_video(path, "libvpx-vp9", flags=flags)
    else:
        write_animation(path)
    data = path.read_bytes()
    path.write_bytes(data[: int(fraction * len(data)) - 100])
    with pytest.raises(InputError, match=f"{name} cannot be decoded: the file is truncated"):
        open_clip(path)


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        (ClipLimits((64, 64), 10, 10), "96×64 pixels, over the limit of 64×64"),
        (ClipLimits((64, 96), 0, 10), "longer than the limit of 0 seconds"),
        (ClipLimits((64, 96), 10, 3), "more than the limit of 3 frames"),
    ],
)
def test_clip_over_a_limit_is_refused(tmp_path, limits, message):
    timestamps = [0, 500, 1000, 1500]
    for path in (
        write_video(tmp_path / "a.mp4", timestamps=timestamps),
        write_video(tmp_path / "a.webm", "libvpx", timestamps=timestamps, flags={"live": "1"}),
        write_animation(tmp_path / "a.gif"),
    ):
        with pytest.raises(InputError, match=message):
            open_clip(path, limits)


def test_clips_are_recognized_by_content(tmp_path):
    assert detect_clip_suffix(write_video(tmp_path / "video.jpg", muxer="mp4")) == ".mp4"
    assert detect_clip_suffix(write_animation(tmp_path / "a.mp4", format="GIF")) == ".gif"
    for suffix in (".gif", ".png", ".webp", ".avif", ".heic"):
        PIL.Image.fromarray(create_image()).save(path := tmp_path / f"still{suffix}")
        assert detect_clip_suffix(path) is None
        with pytest.raises(InputError, match="neither an MP4"):
            open_clip(path)
    with pytest.raises(InputError, match="cannot be read"):
        open_clip(tmp_path / "missing.mp4")


def test_pyav_is_imported_only_for_a_video():
    code = "import sys, rgdm.preprocessing.clip_io; sys.exit('av' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
