"""Reads and rewrites MP4, MOV, WebM and Matroska videos with PyAV."""

import mmap
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer, OutputContainer
from av.stream import Disposition, Stream

from rgdm.preprocessing.clip_io.types import (
    VIDEO_FORMATS,
    Clip,
    ClipLimits,
    ClipOutput,
    Frame,
    FrameEditor,
)
from rgdm.preprocessing.clip_io.video_encoding import add_video_stream
from rgdm.preprocessing.clip_io.video_frames import FrameConverter, convert_to_planar
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.types import Image, Mask

MATROSKA_MUXERS = "webm", "matroska"
SEGMENT_ID = b"\x18\x53\x80\x67"  # Matroska's top-level element
MAX_HEADER_LENGTH = 256  # up to that element's size
# An allowlist: phones and drones store their location under many other keys.
KEPT_TAGS = {"artist", "copyright", "creation_time", "date", "description", "title"}
PLACEHOLDER_CHARACTER = "~"


class Video(Clip):
    """The first video stream of a file, with all of its audio streams."""

    def __init__(self, path: Path, muxer: str, limits: ClipLimits) -> None:
        self.path, self.output_suffixes, self._muxer = path, tuple(VIDEO_FORMATS), muxer
        with _open_input(path, muxer) as container, _translate_decoder_errors(path):
            stream = self._select_stream(container)
            size = stream.cctx.width, stream.cctx.height
            limits.check(path.name, size, (container.duration or 0) / av.time_base, stream.frames)
            self._check_completeness(container)
            # A browser's recording declares neither its duration nor its frame count.
            self.frame_count = 0
            for packet in container.demux(stream):
                if packet.is_corrupt:
                    raise _create_truncation_error(path)
                if packet.size and not packet.is_discard:
                    self.frame_count += 1
                    ticks = (packet.pts or 0) - (stream.start_time or 0)
                    seconds = ticks * float(stream.time_base)
                    limits.check(path.name, size, seconds, self.frame_count)
        if not self.frame_count:
            raise _create_truncation_error(path)

    def read_frames(self, is_draft: bool = False) -> Generator[Frame]:
        converter = FrameConverter()
        with (
            _open_input(self.path, self._muxer) as container,
            ThreadPoolExecutor(1) as codec_thread,
        ):
            frames = (
                Frame(converter.convert_to_image(frame, is_draft), frame.time or 0)
                for frame in self._decode(container, {})
            )
            yield from _prefetch(frames, codec_thread)

    def write(self, output: ClipOutput, edit_frame: FrameEditor) -> None:
        placeholder = PLACEHOLDER_CHARACTER * output.comment_length
        with _open_input(self.path, self._muxer) as source:
            muxer = VIDEO_FORMATS[output.suffix.lower()]
            if muxer == "webm" and self._muxer in MATROSKA_MUXERS and not _is_valid_webm(source):
                muxer = "matroska"  # as the source: Chrome records H.264 in files named .webm
            # A checksum would not cover the comment, which is filled in afterward.
            options = {"write_crc32": "0"} if muxer in MATROSKA_MUXERS else {}
            with (
                _translate_encoder_errors(self.path),
                av.open(output.file, "w", muxer, container_options=options) as target,
            ):
                target.metadata.update(_select_tags(source.metadata, output))
                if placeholder:
                    target.metadata["comment"] = placeholder
                self._transcode(source, target, edit_frame)
        output.file.flush()
        if placeholder:
            with mmap.mmap(output.file.fileno(), 0) as data:
                search = data.find if muxer in MATROSKA_MUXERS else data.rfind
                data.seek(search(placeholder.encode()))
                data.write(output.get_padded_comment().encode())

    def _transcode(
        self, source: InputContainer, target: OutputContainer, edit_frame: FrameEditor
    ) -> None:
        # The encoder's settings come from a decoded frame, before any audio packet is muxed.
        with _open_input(self.path, self._muxer) as container:
            first_frame = next(self._decode(container, {}))
        stream = add_video_stream(target, self._select_stream(source), first_frame)
        converter = FrameConverter()
        frames = self._decode(source, self._add_audio_streams(source, target))
        decoded_frames = ((frame, converter.convert_to_image(frame)) for frame in frames)

        def encode_frame(frame: av.VideoFrame, image: Image, changed_mask: Mask | None) -> None:
            if changed_mask is not None:
                frame = converter.apply_edit(frame, image, changed_mask)
            frame.pict_type = av.video.frame.PictureType.NONE  # the encoder chooses
            target.mux(stream.encode(frame))

        # While a frame is edited, one thread encodes its predecessor and decodes its successor.
        with ThreadPoolExecutor(1) as codec_thread:
            encoding = codec_thread.submit(target.start_encoding)
            for frame, image in _prefetch(decoded_frames, codec_thread):
                changed_mask = edit_frame(Frame(image, frame.time or 0))
                encoding.result()
                encoding = codec_thread.submit(encode_frame, frame, image, changed_mask)
            encoding.result()
        target.mux(stream.encode(None))

    def _decode(
        self, container: InputContainer, copies: Mapping[Stream, Stream]
    ) -> Iterator[av.VideoFrame]:
        """Yield frames of one size and increasing timestamps, and mux the streams in `copies`."""
        stream = self._select_stream(container)
        decoder: Any = stream.cctx
        if {key.lower(): value for key, value in stream.metadata.items()}.get("alpha_mode") == "1":
            # FFmpeg's own VP8 and VP9 decoders ignore the alpha plane.
            name = "libvpx" if decoder.name == "vp8" else "libvpx-vp9"
            decoder = av.CodecContext.create(name, "r")
        decoder.thread_type = "AUTO"
        size, previous_pts = None, None
        packets = container.demux((stream, *copies))
        while True:
            with _translate_decoder_errors(self.path):
                if (packet := next(packets, None)) is None:
                    break
                frames = decoder.decode(packet) if packet.stream is stream else []
            if packet.stream is not None and packet.stream in copies and packet.size:
                packet.stream = copy = copies[packet.stream]
                copy.container.mux(packet)  # type: ignore[attr-defined]
            for frame in frames:
                size = size or (frame.width, frame.height)  # a video call's size can vary
                frame = convert_to_planar(frame, size)
                pts = frame.pts or 0
                frame.pts = previous_pts = (
                    pts if previous_pts is None else max(pts, previous_pts + 1)
                )
                frame.time_base = stream.time_base
                yield frame
        if size is None:
            raise _create_truncation_error(self.path)

    def _select_stream(self, container: InputContainer) -> av.VideoStream:
        for stream in container.streams.video:
            if not stream.disposition & Disposition.attached_pic:
                if stream.codec_context is None:
                    raise InputError(f"The video codec of {self.path.name} is not supported.")
                return stream
        if not container.streams.audio:  # an MP4 describes its streams at its end
            raise _create_truncation_error(self.path)
        raise InputError(f"{self.path.name} has no video stream.")

    def _add_audio_streams(
        self, source: InputContainer, target: OutputContainer
    ) -> dict[Stream, Stream]:
        """Return the copy of each audio stream that FFmpeg knows, unlike an iPhone's APAC one."""
        copies: dict[Stream, Stream] = {}
        for stream in source.streams.audio:
            if stream.codec_context is None:
                continue
            try:
                copies[stream] = copy = target.add_stream_from_template(stream, opaque=True)
            except ValueError as error:
                raise InputError(
                    f"The format {target.format.name} cannot hold the {stream.codec_context.name} "
                    f"audio of {self.path.name}. Keep the input's suffix."
                ) from error
            copy.disposition = stream.disposition
            copy.metadata.clear()
            copy.metadata.update({"language": stream.language} if stream.language else {})
        if source.streams.audio and not copies:
            raise InputError(f"The audio codec of {self.path.name} is not supported.")
        return copies

    def _check_completeness(self, container: InputContainer) -> None:
        """Raise if the header refers to data beyond the file's end, which FFmpeg would ignore."""
        if self._muxer in MATROSKA_MUXERS:
            declared_size = _read_segment_end(self.path)
        else:
            entries = (entry for stream in container.streams for entry in stream.index_entries)
            declared_size = max((entry.pos + entry.size for entry in entries), default=0)
        if declared_size > self.path.stat().st_size:
            raise _create_truncation_error(self.path)


def read_video_comment(path: Path, muxer: str) -> str:
    """Return the comment of a video in the format `muxer`, or an empty string."""
    with suppress(InputError), _open_input(path, muxer) as container:
        return container.metadata.get("comment") or container.metadata.get("COMMENT", "")
    return ""


def _prefetch[Item](items: Iterator[Item], executor: Executor) -> Iterator[Item]:
    """Yield `items`, none of which is None, computing each one ahead on `executor`."""
    future = executor.submit(next, items, None)
    while (item := future.result()) is not None:
        future = executor.submit(next, items, None)
        yield item


@contextmanager
def _open_input(path: Path, muxer: str) -> Iterator[InputContainer]:
    # With a file object and a fixed demuxer, FFmpeg opens no URL and follows no playlist.
    with path.open("rb") as file:
        with _translate_decoder_errors(path):
            container = av.open(file, "r", "matroska" if muxer in MATROSKA_MUXERS else "mov")
        with container:
            yield container


@contextmanager
def _translate_decoder_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, OSError) as error:
        raise _create_truncation_error(path) from error


@contextmanager
def _translate_encoder_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise InputError(f"{path.name} cannot be encoded again: {error.strerror}.") from error


def _create_truncation_error(path: Path) -> InputError:
    return InputError(f"{path.name} cannot be decoded: the file is truncated or corrupt.")


def _read_segment_end(path: Path) -> int:
    """Return the size that a Matroska file declares, or 0 if it was recorded as a live stream."""
    with path.open("rb") as file:
        header, _, remainder = file.read(MAX_HEADER_LENGTH).partition(SEGMENT_ID)
    if not remainder:
        return 0
    length = 9 - remainder[0].bit_length()  # the first set bit ends an EBML integer's prefix
    unknown_size = (1 << 7 * length) - 1
    size = int.from_bytes(remainder[:length]) & unknown_size
    return 0 if size == unknown_size else len(header) + len(SEGMENT_ID) + length + size


def _is_valid_webm(container: InputContainer) -> bool:
    codecs = {
        stream.codec_context.codec.canonical_name
        for stream in (*container.streams.video, *container.streams.audio)
        if stream.codec_context
    }
    return codecs <= {"vp8", "vp9", "av1", "opus", "vorbis"}


def _select_tags(tags: Mapping[str, str], output: ClipOutput) -> dict[str, str]:
    if output.strip_metadata:
        return {}
    return {key.lower(): value for key, value in tags.items() if key.lower() in KEPT_TAGS}
