"""Type aliases shared by all packages."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

# OpenCV's stubs erase dtypes, so these aliases document them without enforcing them.
type Array = NDArray[Any]
type Image = Array  # uint8, height x width x 3, RGB
type GrayImage = Array  # uint8, height x width
type Mask = Array  # bool, height x width
type Points = Array  # float, n x 2, (x, y)
type Affine = Array  # float, 2 x 3
type ProgressCallback = Callable[[float], object]  # receives the completed fraction, in [0, 1]
