"""Dynamic batching: concurrent calls of one network share a forward pass."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map, tree_map_only


class _Request(NamedTuple):
    inputs: tuple[tuple[Any, ...], dict[str, Any]]  # positional and keyword arguments
    batch_size: int
    future: Future[Any]


class DynamicBatcher:
    """Replaces a network's `forward`.

    There is no timeout: calls queued during one pass are grouped by shape and concatenated for the
    next. Arguments and results may be nested (tuples, named tuples, dictionaries). Every tensor in
    them has the batch as its first dimension; other values must be hashable.
    """

    def __init__(
        self, forward: Callable[..., Any], device: torch.device, use_fp16: bool = True
    ) -> None:
        self._forward, self._device, self._use_fp16 = forward, device, use_fp16
        self._queues: dict[Hashable, list[_Request]] = defaultdict(list)
        self._queue_lock, self._forward_lock = threading.Lock(), threading.Lock()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = tree_flatten((args, kwargs))
        signature = (
            str(structure),
            *(leaf.shape[1:] if isinstance(leaf, Tensor) else leaf for leaf in leaves),
        )
        batch_size = next(len(leaf) for leaf in leaves if isinstance(leaf, Tensor))
        future: Future[Any] = Future()
        with self._queue_lock:
            self._queues[signature].append(_Request((args, kwargs), batch_size, future))
        with self._forward_lock:
            if not future.done():
                with self._queue_lock:
                    requests = self._queues.pop(signature)
                self._run_batch(requests)
        return future.result()

    @torch.inference_mode()
    def _run_batch(self, requests: Sequence[_Request]) -> None:
        try:
            args, kwargs = tree_map(_concatenate, *(request.inputs for request in requests))
            with torch.autocast(self._device.type, torch.float16, enabled=self._use_fp16):
                outputs = self._forward(*args, **kwargs)
        except BaseException as error:  # re-raised in every caller of this batch
            for request in requests:
                request.future.set_exception(error)
            return
        start = 0
        for request in requests:
            rows = slice(start, start := start + request.batch_size)
            request.future.set_result(tree_map_only(Tensor, itemgetter(rows), outputs))


def _concatenate(*leaves: Any) -> Any:
    return torch.cat(leaves) if isinstance(leaves[0], Tensor) else leaves[0]
