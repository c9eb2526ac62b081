"""Converts between a video's coded frames and upright RGB images."""

import av
import cv2
import numpy as np
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter

from rgdm.preprocessing.types import Array, Image, Mask

# FFmpeg's default conversion darkens every channel by 1 to 2 levels.
INTERPOLATION = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
UNSPECIFIED_COLORSPACE = 2
MIN_HD_SIDE = 720  # players assume BT.709 for an untagged video from this size, and BT.601 below


class FrameConverter:
    """Converts the frames of one video. It keeps FFmpeg's conversion contexts between calls."""

    def __init__(self) -> None:
        self._to_rgb, self._from_rgb = VideoReformatter(), VideoReformatter()

    def convert_to_image(self, frame: av.VideoFrame, is_draft: bool = False) -> Image:
        """Return `frame` as it is displayed: H x W x 3, RGB, `uint8`, in its own color space."""
        rgb_frame = self._to_rgb.reformat(
            frame,
            format="rgb24",
            src_colorspace=_guess_colorspace(frame),
            interpolation=None if is_draft else INTERPOLATION,
            threads=1,
        )
        return np.require(_get_upright_view(rgb_frame.to_ndarray(), frame), requirements=["C", "W"])

    def apply_edit(self, frame: av.VideoFrame, image: Image, changed_mask: Mask) -> av.VideoFrame:
        """Return `frame` with the `changed_mask` of its edited, upright `image`.

        All other samples keep their coded values, including any beyond 8 bits, and so does alpha.
        """
        coded_image = np.empty((frame.height, frame.width, 3), np.uint8)
        coded_mask = np.empty((frame.height, frame.width), np.uint8)
        _get_upright_view(coded_image, frame)[:] = image
        _get_upright_view(coded_mask, frame)[:] = changed_mask
        edited_frame = self._from_rgb.reformat(
            av.VideoFrame.from_numpy_buffer(coded_image),
            format=frame.format.name,
            dst_colorspace=_guess_colorspace(frame) or frame.colorspace,
            dst_color_range=frame.color_range,
            interpolation=INTERPOLATION,
            threads=1,
        )
        frame.make_writable()  # the decoder may still predict from these planes
        for index in range(3):
            plane = _get_plane(frame, index)
            y_step, x_step = np.rint(np.divide(coded_mask.shape, plane.shape)).astype(int)
            cv2.copyTo(_get_plane(edited_frame, index), coded_mask[::y_step, ::x_step], plane)
        return frame


def convert_to_planar(frame: av.VideoFrame, size: tuple[int, int]) -> av.VideoFrame:
    """Return `frame` at `size` in three or four planes, as nearly every decoder already does."""
    if frame.format.is_planar and not frame.format.name.startswith("nv"):
        return frame.reformat(*size)
    return frame.reformat(
        *size, "yuv444p", dst_colorspace="itu709", dst_color_range=1, interpolation=INTERPOLATION
    )


def get_display_matrix(frame: av.VideoFrame) -> list[int] | None:
    """Return the 9 integers with which a phone flags a rotation, or None."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    return None if side_data is None else np.frombuffer(side_data, np.int32).tolist()


def _get_upright_view(array: Array, frame: av.VideoFrame) -> Array:
    """Return a view of `array`, which has the coded size of `frame`, in display orientation."""
    x_from_x, y_from_x, _, x_from_y, y_from_y, *_ = get_display_matrix(frame) or [1, 0, 0, 0, 1]
    x_scale, y_scale = x_from_x, y_from_y
    if abs(y_from_x) > abs(x_from_x):
        array, x_scale, y_scale = array.swapaxes(0, 1), x_from_y, y_from_x
    return array[:: -1 if y_scale < 0 else 1, :: -1 if x_scale < 0 else 1]


def _guess_colorspace(frame: av.VideoFrame) -> Colorspace | None:
    """Return the matrix of an untagged HD frame; None leaves the choice to the frame's tag."""
    is_hd = min(frame.width, frame.height) >= MIN_HD_SIDE
    return Colorspace.ITU709 if is_hd and frame.colorspace == UNSPECIFIED_COLORSPACE else None


def _get_plane(frame: av.VideoFrame, index: int) -> Array:
    """Return a writable H x W view of a plane's samples."""
    plane = frame.planes[index]
    dtype = np.uint8 if frame.format.components[0].bits <= 8 else np.uint16
    return np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width]
