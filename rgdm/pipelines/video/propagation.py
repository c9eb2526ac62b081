"""Carries one face's edit from its key frames to the frames between them, and filters it in time.

A key frame's edit is stored as `gain · input + offset`. The gain is 0 on a rim and about 1 behind a
clear lens, so the eyes of any later frame are that frame's own.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from rgdm.pipelines.removal.compositing import composite
from rgdm.pipelines.removal.opacity import compute_opacity
from rgdm.pipelines.removal.types import InpaintingOutput
from rgdm.pipelines.video.matching import AlignedView, Match, match_views
from rgdm.pipelines.video.regions import EditRegions, create_regions, has_hidden_eyes
from rgdm.preprocessing.alignment import Window, compose_transforms
from rgdm.preprocessing.faces import Face
from rgdm.preprocessing.types import Array, Image, Mask

MAX_KEY_FRAME_AGE = 16  # in frames
# The fraction of the previous result that is kept where the input is stable: by each frame, by a
# key frame, and by a key frame in generated eyes.
FRAME_RETENTION, KEY_RETENTION, GENERATED_RETENTION = 0.8, 0.5, 0.9
MIN_OPACITY = 0.02
FILTERED_OPACITY = 0.2  # from which the temporal filter has its full strength
# Eyes count as hidden while a moving average of that verdict is above the threshold, because a
# reflection in an opaque lens can pass for an eye.
HIDDEN_RETENTION, HIDDEN_THRESHOLD = 0.75, 0.2
RESET_FRACTION = 0.5  # of the face's pixels, which change only at a cut or an occlusion

# Lengths in the pixels of `TEMPLATE`.
MIN_CHANGED_AREA = 16
WINDOW_MARGIN = 4


@dataclass(frozen=True)
class _Patch:
    """`float32` values for a `window` of an earlier frame, of which `view` is the input."""

    view: AlignedView
    window: Window
    values: Array


class EditPropagator:
    """The temporal state of one track. For each frame, call `observe` and then `render`."""

    def __init__(self) -> None:
        self._regions: EditRegions | None = None
        self._layer: _Patch | None = None  # H x W x 4: the offset, and the gain minus 1
        self._history: _Patch | None = None  # H x W x 3: the previous result
        self._layer_match: Match | None = None
        self._age, self._is_outdated = 0, False
        self._hidden_score = self._generated_retention = 0.0

    @property
    def has_edit(self) -> bool:
        return self._layer is not None

    def observe(self, image: Image, face: Face) -> bool:
        """Take the next unedited frame, and return whether it needs to be a key frame."""
        self._view = AlignedView.from_frame(image, face)
        self._age += 1
        if not (self._layer and (regions := self._regions)):
            return True
        match = match_views(self._view, self._layer.view, regions.rigidity, regions.sensitivity)
        self._layer_match = match
        is_changed = match.is_changed
        if np.average(is_changed, weights=regions.opacity + 1e-6) > RESET_FRACTION:
            self._discard_edit()
            return True
        self._is_outdated = bool((is_changed * regions.monitored).sum() > MIN_CHANGED_AREA)
        return self._is_outdated or self._age >= MAX_KEY_FRAME_AGE

    def skip_key_frame(self) -> None:
        """Handle a key frame without glasses: if nothing changed, the segmenter missed them."""
        self._age = 0
        if self._is_outdated:
            self._discard_edit()

    def _discard_edit(self) -> None:
        self._regions = self._layer = self._history = self._layer_match = None

    def render(self, canvas: Image, changed_mask: Mask, output: InpaintingOutput | None) -> None:
        """Edit the observed frame in place. `output` is its inpainted crop, on a key frame."""
        if output is not None:
            window, result = self._render_key_frame(canvas, output)
        elif self._regions:
            window = self._get_window(self._regions, canvas)
            result = _apply_layer(self._warp_layer(window), window.crop(canvas))
        else:
            return
        result = self._filter_result(window, result)
        pixels = cv2.convertScaleAbs(np.maximum(result, 0))
        difference = cv2.absdiff(pixels, window.crop(canvas))
        window.crop(changed_mask)[:] |= cv2.inRange(difference, (0,) * 3, (0,) * 3) == 0
        window.crop(canvas)[:] = pixels

    def _render_key_frame(self, canvas: Image, output: InpaintingOutput) -> tuple[Window, Array]:
        """Store the edit of `output`, blended with the previous one, and return its result."""
        opacity = compute_opacity(output)
        gain_offset = opacity * (output.detail_weight * output.detail_gain - 1)
        is_hidden = float(has_hidden_eyes(output, 1 + gain_offset))
        if self._regions is None:
            self._hidden_score, self._generated_retention = is_hidden, GENERATED_RETENTION
        self._hidden_score = is_hidden + HIDDEN_RETENTION * (self._hidden_score - is_hidden)
        is_held = self._hidden_score > HIDDEN_THRESHOLD
        regions = create_regions(output, opacity, 1 + gain_offset, self._view, is_held)
        retention = self._get_key_retention(regions)
        if self._regions:
            opacity = np.maximum(regions.opacity, retention * self._regions.opacity)
            regions = replace(regions, opacity=opacity * (opacity > MIN_OPACITY))
        window = self._get_window(regions, canvas)
        edited = canvas.copy()
        composite(output, edited, np.zeros(canvas.shape[:2], bool))
        origin = np.array([[1, 0, window.columns.start], [0, 1, window.rows.start]])
        crop_window = replace(window, to_crop=compose_transforms(origin, output.crop.transform))
        gain_offset = crop_window.unwarp(gain_offset)
        gain_offset -= window.unwarp(regions.hidden) * (1 + gain_offset)  # passes no reflection
        source = window.crop(canvas).astype(np.float32)
        offset = window.crop(edited) - (1 + gain_offset[..., None]) * source
        layer = np.dstack([offset, gain_offset])
        if self._layer:
            retention = window.unwarp(retention * (regions.opacity > 0))
            layer += retention[..., None] * (self._warp_layer(window) - layer)
        self._regions, self._layer, self._age = regions, _Patch(self._view, window, layer), 0
        return window, _apply_layer(layer, source)

    def _get_key_retention(self, regions: EditRegions) -> Array:
        """Return the H x W weight of the previous key frame in one with these `regions`."""
        if not (self._regions and (match := self._layer_match)):
            return np.zeros_like(regions.opacity)
        retention = KEY_RETENTION * match.get_stability(regions.eye_mask)
        occlusion = self._regions.find_occlusion(match)
        hidden = np.minimum(regions.hidden, self._regions.hidden) * (1 - occlusion)
        retention += hidden * (self._generated_retention - retention)
        # Eyes that were generated beside an occluder are poor, so a running mean starts after it.
        self._generated_retention = (
            0 if occlusion.any() else min(1 / (2 - self._generated_retention), GENERATED_RETENTION)
        )
        return retention

    def _warp_layer(self, window: Window) -> Array:
        match = self._layer_match
        assert self._layer and match
        layer = match.warp_patch(
            self._layer.values, self._layer.window, window, cv2.BORDER_CONSTANT
        )
        lighting = cv2.cvtColor(match.lighting, cv2.COLOR_RGB2RGBA)  # the gain's factor is 1
        return np.asarray(layer * window.unwarp(lighting, border=cv2.BORDER_REPLICATE))

    def _filter_result(self, window: Window, result: Array) -> Array:
        """Blend the previous result into `result` wherever the input changed only by noise."""
        regions, view = self._regions, self._view
        assert regions
        if history := self._history:
            match = match_views(view, history.view, regions.rigidity, regions.sensitivity)
            stability = match.get_stability(regions.eye_mask)
            # Cubic interpolation sharpens, which would accumulate from frame to frame.
            previous = match.warp_patch(
                history.values, history.window, window, cv2.BORDER_REPLICATE, cv2.INTER_LANCZOS4
            )
            previous *= window.unwarp(match.lighting, border=cv2.BORDER_REPLICATE)
            hidden = regions.hidden * (1 - regions.find_occlusion(match))
            weight = FRAME_RETENTION * np.maximum(stability, hidden)
            weight *= np.minimum(regions.opacity / FILTERED_OPACITY, 1)
            result = result + window.unwarp(weight)[..., None] * (previous - result)
            # The input is filtered alike, so that a slow change accumulates until it counts.
            weight = FRAME_RETENTION * stability[..., None]
            view = replace(view, image=view.image + weight * (match.predicted - view.image))
        self._history = _Patch(view, window, result)
        return result

    def _get_window(self, regions: EditRegions, canvas: Image) -> Window:
        """Return the window of `canvas` around the edit. Its `to_crop` leads to `TEMPLATE`."""
        left, top, width, height = cv2.boundingRect((regions.opacity > 0).view(np.uint8))
        shift = np.array([[0, 0, left - WINDOW_MARGIN], [0, 0, top - WINDOW_MARGIN]])
        size = width + 2 * WINDOW_MARGIN, height + 2 * WINDOW_MARGIN
        window = Window.around(self._view.transform - shift, size, canvas.shape)
        return replace(window, to_crop=window.to_crop + shift)


def _apply_layer(layer: Array, source: Array) -> Array:
    gain = cv2.cvtColor(1 + layer[..., 3], cv2.COLOR_GRAY2RGB)
    return np.asarray(gain * source + cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB))
