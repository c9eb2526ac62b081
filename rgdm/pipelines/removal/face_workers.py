"""Runs a stage of removal on the faces of a group in parallel."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any

import torch

from rgdm.pipelines.workers import MIN_WORKER_COUNT, create_workers
from rgdm.registry import Registry

type Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]


@contextmanager
def create_face_mapper(registry: Registry, face_count: int) -> Iterator[Mapper]:
    """Yield a `map` that returns a list, and uses threads if there are faces and cores for them."""
    if face_count <= MIN_WORKER_COUNT or torch.get_num_threads() == 1:
        yield lambda function, items: list(map(function, items))
        return
    with create_workers(registry, face_count) as executor:

        def map_in_threads(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
            futures = [executor.submit(copy_context().run, function, item) for item in items]
            return [future.result() for future in futures]

        yield map_in_threads
