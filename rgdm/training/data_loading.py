"""Samples a task's batches, in the training process or in forked workers."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader

from rgdm.training.tasks.base import Task


def iterate_batches(
    task: Task[Any],
    steps: range,
    seeds: Sequence[int],
    get_progress: Callable[[int], float],
    worker_count: int,
) -> Iterable[tuple[int, Any]]:
    """Yield a seed for torch and a batch for each of `steps`, regardless of `worker_count`."""

    def sample_step(step: Any) -> tuple[int, Any]:
        rng = np.random.default_rng([*seeds, step])
        return int(rng.integers(2**62)), task.sample_batch(rng, get_progress(step))

    if not worker_count or sys.platform != "linux":  # the workers inherit the data by forking
        return map(sample_step, steps)
    cv2.setNumThreads(0)  # OpenCV's thread pool does not survive a fork
    return DataLoader(
        steps,  # type: ignore[arg-type]
        batch_size=None,
        collate_fn=sample_step,
        num_workers=worker_count,
        multiprocessing_context="fork",
        pin_memory=torch.cuda.is_available(),
    )
