"""Replays a training step as one CUDA graph, which removes the cost of launching its kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

WARMUP_CALL_COUNT = 3  # for compilation, cuDNN's benchmark and the optimizers' state


class GraphedStep[Result]:
    """Calls `step` eagerly `WARMUP_CALL_COUNT` times, then captures and replays it.

    The arguments are CUDA tensors of constant shape. Each replay overwrites the last result.
    """

    def __init__(self, step: Callable[..., Result]) -> None:
        self._step, self._call_count = step, 0
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self, *arguments: Any) -> Result:
        self._call_count += 1
        if self._call_count <= WARMUP_CALL_COUNT:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                result = self._step(*arguments)
            torch.cuda.synchronize()
            return result
        if self._call_count == WARMUP_CALL_COUNT + 1:
            self._arguments = tree_map(torch.clone, arguments)
            # `thread_local` lets the data loader's thread pin memory during the capture.
            with torch.cuda.graph(
                self._graph, stream=self._stream, capture_error_mode="thread_local"
            ):
                self._result = self._step(*self._arguments)
        for target, source in zip(
            tree_leaves(self._arguments), tree_leaves(arguments), strict=True
        ):
            target.copy_(source)
        self._graph.replay()
        return self._result


def make_capturable(optimizer: torch.optim.Optimizer, device: torch.device) -> None:
    """Store the learning rates of `optimizer` as tensors, which a scheduler updates in place."""
    for group in optimizer.param_groups:
        group["lr"] = torch.tensor(group["lr"], device=device)
        group["capturable"] = True
