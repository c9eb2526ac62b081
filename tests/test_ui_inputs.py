"""How the app interprets sliders, painted masks and true masks."""

import gradio as gr
import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rgdm
from rgdm.preprocessing.errors import InputError
from rgdm.ui.masks import describe_user_mask, list_classes, read_class_map, read_target_mask
from rgdm.ui.panel import parse_payload

LABELS = np.repeat([0, 1, 2, 0], 16)[:, None].repeat(64, axis=1).astype(np.uint8)


@given(st.none() | st.floats() | st.integers(-1000, 1000))
def test_slider_accepts_any_typed_value(payload):
    steps = parse_payload(gr.Slider(1, 250, step=1), payload)
    assert isinstance(steps, int)
    assert 1 <= steps <= 250
    gamma = parse_payload(gr.Slider(0.3, 5, step=0.005), payload)
    assert 0.3 <= gamma <= 5
    if payload is not None and 0.3 <= payload <= 5:
        assert gamma == payload


@pytest.mark.parametrize(
    ("colors", "class_names"),
    [
        (np.array([0, 1, 255], np.uint8), ["value 1", "value 255"]),
        (np.array([0, 1, 2], np.uint16), ["value 1", "value 2"]),
        (
            np.array([[0, 0, 0], [0, 0, 9], [255, 0, 0]], np.uint8),
            ["colour #000009", "colour #ff0000"],
        ),
        (np.array([[9, 9, 9, 0], [1, 1, 1, 255], [7, 7, 7, 9]], np.uint8), ["value 1", "value 7"]),
    ],
)
def test_true_mask_keeps_every_class(tmp_path, colors, class_names):
    PIL.Image.fromarray(colors[LABELS]).save(path := tmp_path / "mask.png")
    assert np.array_equal(read_target_mask(path, None, LABELS.shape), LABELS > 0)
    classes = list_classes(read_class_map(path))
    assert [title for title, _ in classes] == [f"{name} (25.0% of the map)" for name in class_names]
    for label, (_, value) in enumerate(classes, start=1):
        assert np.array_equal(read_target_mask(path, value, LABELS.shape), label == LABELS)
    with pytest.raises(InputError, match="64×64"):
        read_target_mask(path, None, (32, 32))


def test_jpeg_true_mask_ignores_compression_noise(tmp_path):
    mask = np.hypot(*np.ogrid[-32:32, -32:32]) < 20
    PIL.Image.fromarray(mask.view(np.uint8) * 255).save(path := tmp_path / "mask.jpg", quality=90)
    assert np.array_equal(read_target_mask(path, None, mask.shape), mask)


def test_paint_away_from_the_eyes_is_reported(registry, hopper):
    mask = rgdm.segment(hopper).labels == 1
    assert describe_user_mask(mask, hopper, registry) == "Your mask is in use."
    glasses_area = mask.sum()
    mask[-20:] = True
    percentage = np.ceil(100 * (1 - glasses_area / mask.sum()))
    assert f"the {percentage:.0f}% of it that is away" in describe_user_mask(mask, hopper, registry)
