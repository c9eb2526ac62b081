"""Chooses a video's encoder, and gives it the source's timing, geometry and color tags."""

import os
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import cv2
from av.codec.context import Flags
from av.container import OutputContainer

from rgdm.preprocessing.clip_io.types import Frame
from rgdm.preprocessing.clip_io.video_frames import INTERPOLATION, get_display_matrix

# Fast presets at a constant quality that is visually lossless.
ENCODER_OPTIONS = {
    # B-frames and the preset's half-pixel motion search would make a moving face shimmer.
    "libx264": {"crf": "14", "preset": "veryfast", "x264-params": "bframes=0:subme=4"},
    "libx265": {
        "crf": "12",
        "preset": "superfast",
        "dolbyvision": "0",  # its per-frame data would describe the unedited picture
        "x265-params": "log-level=error",
    },
    "libvpx-vp9": {"crf": "10", "b": "0", "deadline": "realtime", "cpu-used": "7", "row-mt": "1"},
    "libsvtav1": {"crf": "16", "preset": "10"},
    "prores_ks": {},
}
SOURCE_ENCODERS = {"hevc": "libx265", "prores": "prores_ks", "vp9": "libvpx-vp9"}
COLOR_TAGS = "color_range", "color_primaries", "color_trc", "colorspace"
DEFAULT_FRAME_RATE = 30
TIME_BASE = Fraction(1, 30_000)

os.environ.setdefault("SVT_LOG", "1")  # the AV1 encoder prints its settings, and has no option


def add_video_stream(
    container: OutputContainer, source: av.VideoStream, frame: av.VideoFrame
) -> av.VideoStream:
    """Add a stream that encodes the frames of `source`, of which `frame` is the first."""
    encoder, pixel_format = _select_encoder(container, source, frame)
    # The rate only guides the encoder: every frame has its own timestamp.
    rate = source.average_rate or source.guessed_rate or DEFAULT_FRAME_RATE
    stream = container.add_stream(encoder, rate, ENCODER_OPTIONS[encoder])
    assert isinstance(stream, av.VideoStream)
    context = stream.cctx
    context.width, context.height, context.pix_fmt = frame.width, frame.height, pixel_format
    stream.time_base = context.time_base = source.time_base
    context.flags |= Flags.frame_duration
    context.thread_type = "AUTO"
    if source.sample_aspect_ratio:
        context.sample_aspect_ratio = source.sample_aspect_ratio
    if frame.format.is_rgb == av.VideoFormat(pixel_format).is_rgb:
        for tag in COLOR_TAGS:
            setattr(context, tag, getattr(frame, tag))
    if encoder == "libx265" and container.format.name in ("mp4", "mov"):
        context.codec_tag = "hvc1"  # Apple's players refuse FFmpeg's default, `hev1`
    stream.set_display_matrix(get_display_matrix(frame))
    return stream


def encode_frames(frames: Iterable[Frame], path: Path, crf: int) -> None:
    """Write a silent MP4 in H.264 and BT.709, padded to an even size. A lower `crf` is better."""
    with av.open(str(path), "w", "mp4", container_options={"movflags": "faststart"}) as container:
        options = {"crf": str(crf), "preset": "veryfast"}
        stream = container.add_stream("libx264", DEFAULT_FRAME_RATE, options)
        context, pts = stream.cctx, -1
        stream.time_base = context.time_base = TIME_BASE
        for tag in COLOR_TAGS:
            setattr(context, tag, 1)  # BT.709, or the limited range
        for image, time in frames:
            bottom, right = (length % 2 for length in image.shape[:2])
            image = cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
            if not context.is_open:
                context.height, context.width = image.shape[:2]
            frame = av.VideoFrame.from_numpy_buffer(image.astype("uint8", copy=False)).reformat(
                format="yuv420p",
                dst_colorspace="itu709",
                dst_color_range=1,
                interpolation=INTERPOLATION,
            )
            frame.pts = pts = max(round(time / TIME_BASE), pts + 1)
            frame.time_base = TIME_BASE
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def _select_encoder(
    container: OutputContainer, source: av.VideoStream, frame: av.VideoFrame
) -> tuple[str, str]:
    """Return the first encoder that keeps the size and the pixel format, and that format."""
    if container.format.name == "webm":
        encoders = ["libvpx-vp9", "libsvtav1"]
    else:
        encoders = [SOURCE_ENCODERS.get(source.cctx.name, "libx264"), "libx264", "libx265"]
    encoders = [name for name in encoders if name in container.supported_codecs]
    is_even = frame.width % 2 == frame.height % 2 == 0
    name = frame.format.name
    for pixel_format in (name, name.replace("12le", "10le"), "yuv420p", "yuv444p"):
        for encoder in encoders:
            formats = [item.name for item in av.Codec(encoder, "w").video_formats or ()]
            accepts_size = is_even or "444" in pixel_format or encoder == "libvpx-vp9"
            if pixel_format in formats and accepts_size:
                return encoder, pixel_format
    raise AssertionError(f"No encoder accepts yuv444p in the format {container.format.name}.")
