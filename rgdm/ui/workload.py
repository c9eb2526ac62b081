"""How much work one request may ask for, and which requests count as long."""

from collections.abc import Iterator
from contextlib import contextmanager

from rgdm.options import MAX_RESAMPLING, MAX_STEPS
from rgdm.pipelines.memory import reserve_memory
from rgdm.ui.scheduler import Job

# In denoiser passes: steps × resampling × faces.
MAX_PASS_COUNT = MAX_STEPS * MAX_RESAMPLING
LONG_JOB_PASS_COUNT = 200
MAX_REFERENCE_COUNT = 10


@contextmanager
def occupy_worker(job: Job, photo_path: str, is_long: bool = False) -> Iterator[None]:
    """Wait for a worker, and for the memory that processing the photo takes."""
    job.acquire_worker(is_long)
    with reserve_memory(photo_path):
        job.raise_if_cancelled()
        yield
