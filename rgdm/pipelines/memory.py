"""A process-wide limit on the pixels in progress, so that large images run one at a time."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.image_io import read_header

MAX_CONCURRENT_PIXELS = 100_000_000


class PixelBudget:
    """A weighted semaphore. A request that exceeds `capacity` is granted when it is alone."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._reservations: dict[int, int] = {}  # pixel count by thread
        self._released = threading.Condition()
        self._admission_lock = threading.Lock()  # keeps small requests from starving a large one

    @contextmanager
    def reserve(self, pixel_count: int) -> Iterator[None]:
        """Wait until `pixel_count` pixels are available. A nested call does not wait."""
        thread = threading.get_ident()
        if thread in self._reservations:
            yield
            return
        pixel_count = min(pixel_count, self._capacity)
        with self._admission_lock, self._released:
            self._released.wait_for(
                lambda: sum(self._reservations.values()) + pixel_count <= self._capacity
            )
            self._reservations[thread] = pixel_count
        try:
            yield
        finally:
            with self._released:
                del self._reservations[thread]
                self._released.notify()


_budget = PixelBudget(MAX_CONCURRENT_PIXELS)


@contextmanager
def reserve_memory(path: str | os.PathLike[str]) -> Iterator[None]:
    """Wait until the image file `path` fits beside the other images in progress."""
    pixel_count = 0
    with suppress(InputError):  # reported when the block reads the file
        pixel_count = read_header(path).pixel_count
    with _budget.reserve(pixel_count):
        yield
