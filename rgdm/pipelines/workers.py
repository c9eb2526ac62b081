"""The threads that process the files of a batch, or the faces of a group."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from rgdm.registry import Registry

MIN_WORKER_COUNT = 2  # one decodes or encodes while the other runs a network
MAX_CPU_WORKER_COUNT = 4  # a quarter of the work holds the interpreter lock
GPU_WORKER_COUNT = 8  # their network calls are batched dynamically

_thread_count_lock = threading.Lock()


@contextmanager
def create_workers(registry: Registry, job_count: int) -> Iterator[ThreadPoolExecutor]:
    """Yield an executor for `job_count` jobs. Those that have not started at exit are cancelled.

    The workers divide the caller's torch threads among them: the operations are so small that
    whole jobs run in parallel more efficiently than parts of one operation.
    """
    if job_count <= MIN_WORKER_COUNT:  # torch is not imported for files that may be skipped
        executor = ThreadPoolExecutor(MIN_WORKER_COUNT)
    else:
        has_gpu = registry.device.type == "cuda"
        import torch

        with _thread_count_lock:
            thread_count = torch.get_num_threads()
        cpu_worker_count = min(max(thread_count, MIN_WORKER_COUNT), MAX_CPU_WORKER_COUNT)
        worker_count = min(GPU_WORKER_COUNT if has_gpu else cpu_worker_count, job_count)
        executor = ThreadPoolExecutor(
            worker_count,
            initializer=_set_local_thread_count,
            initargs=(max(1, thread_count // worker_count),),
        )
    try:
        yield executor
    finally:
        executor.shutdown(cancel_futures=True)


def _set_local_thread_count(thread_count: int) -> None:
    """Set the number of torch threads of a new thread, and of no other."""
    import torch

    with _thread_count_lock:
        default_count = torch.get_num_threads()
        if thread_count != default_count:
            torch.set_num_threads(thread_count)
            # That also set the default of future threads, which a temporary thread sets back.
            with ThreadPoolExecutor(1) as executor:
                executor.submit(torch.set_num_threads, default_count).result()
