"""Faster imports of large libraries."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Run a block that allocates only long-lived objects, such as `import torch`, a third faster.

    It has no effect if the application has disabled or frozen the collector itself.
    """
    if not gc.isenabled() or gc.get_freeze_count():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        # Moves every object to the oldest generation without scanning it.
        gc.freeze()
        gc.unfreeze()
        gc.enable()
