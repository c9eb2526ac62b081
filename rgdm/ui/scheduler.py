"""Runs jobs on threads, with cooperative cancellation and a fair share of the workers."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextvars import ContextVar

from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils.hooks import RemovableHandle

from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.types import ProgressCallback

WORKER_COUNT = 2  # the models use every core, so more workers add no throughput
LONG_JOB_SECONDS = 5
MAX_WAITING_JOBS = 64
MAX_WAITING_JOBS_PER_VISITOR = 48

_current_job: ContextVar["Job | None"] = ContextVar("current_job", default=None)


class JobCancelled(BaseException):
    """Unwinds a cancelled job. It is no `Exception`, so per-file error handlers let it pass."""


class Job:
    """One request's work. Its function calls `acquire_worker` before any heavy computation."""

    def __init__(self, scheduler: "Scheduler", visitor_id: str) -> None:
        self.visitor_id = visitor_id
        self.is_long = False
        self.is_cancelled = False
        self.progress: tuple[float, str] = 0, "Working"  # fraction done, stage name
        self.overall_progress: tuple[float, str] | None = None  # of many items; shown instead
        self._scheduler = scheduler

    def start[Result](self, function: Callable[[], Result]) -> Future[Result]:
        """Call `function` on a new thread. A cancelled job's future holds `JobCancelled`."""
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()

        def run_function() -> None:
            _current_job.set(self)
            try:
                future.set_result(function())
            except JobCancelled:
                future.set_exception(JobCancelled())  # its traceback would keep the images alive
            except BaseException as error:
                future.set_exception(error)
            finally:
                self._scheduler.release_worker(self)

        threading.Thread(target=run_function).start()
        return future

    def acquire_worker(self, is_long: bool = False) -> None:
        """Block until the job may compute. Call it again once the job is known to be long."""
        self.progress = 0, "Waiting for other jobs"
        self._scheduler.acquire_worker(self, is_long)
        self.progress = 0, "Working"

    def iterate_items[Item](self, items: Sequence[Item], label: str) -> Iterator[Item]:
        """Yield each item with a worker, which other jobs can take in between."""
        for index, item in enumerate(items):
            self.overall_progress = index / len(items), f"{label} {index + 1} of {len(items)}"
            self.acquire_worker()
            yield item
            self._scheduler.release_worker(self)

    def cancel(self) -> None:
        self.is_cancelled = True
        self._scheduler.wake_waiting_jobs()

    def raise_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise JobCancelled

    def create_progress_callback(
        self, stage_name: str, may_become_long: bool = False
    ) -> ProgressCallback:
        """Return a pipeline's `progress` argument, which is also a cancellation point.

        With `may_become_long`, the job is rescheduled as long after `LONG_JOB_SECONDS`. That can
        suspend it, so the pipeline must hold no lock that other visitors' jobs need.
        """
        deadline = time.monotonic() + LONG_JOB_SECONDS

        def report_progress(fraction: float) -> None:
            self.raise_if_cancelled()
            if may_become_long and time.monotonic() > deadline:
                self.acquire_worker(is_long=True)
            self.progress = fraction, stage_name

        return report_progress


class Scheduler:
    """Grants workers round-robin by visitor.

    A visitor holds at most one worker, and long jobs together leave at least one to short jobs.
    """

    def __init__(self, worker_count: int = WORKER_COUNT) -> None:
        self._worker_count = worker_count
        self._condition = threading.Condition()
        self.waiting_jobs: list[Job] = []
        self.running_jobs: list[Job] = []

    def acquire_worker(self, job: Job, is_long: bool) -> None:
        with self._condition:
            job.raise_if_cancelled()
            if job in self.running_jobs:
                if job.is_long or not is_long:
                    return
                self.release_worker(job)
            else:
                self._check_queue_length(job)
            job.is_long = is_long
            self.waiting_jobs.append(job)
            self._condition.wait_for(lambda: job.is_cancelled or job is self._get_next_job())
            self.waiting_jobs.remove(job)
            self._condition.notify_all()
            job.raise_if_cancelled()
            self.running_jobs.append(job)

    def release_worker(self, job: Job) -> None:
        with self._condition:
            if job in self.running_jobs:
                self.running_jobs.remove(job)
                # The stable sort moves this visitor's other jobs to the end of the queue.
                self.waiting_jobs.sort(key=lambda other: other.visitor_id == job.visitor_id)
                self._condition.notify_all()

    def cancel_all_jobs(self) -> None:
        with self._condition:
            for job in (*self.waiting_jobs, *self.running_jobs):
                job.cancel()

    def wake_waiting_jobs(self) -> None:
        with self._condition:
            self._condition.notify_all()

    def _check_queue_length(self, job: Job) -> None:
        if len(self.waiting_jobs) >= MAX_WAITING_JOBS:
            raise InputError(f"The queue is full: {MAX_WAITING_JOBS} jobs are waiting. Try later.")
        visitor_job_count = sum(other.visitor_id == job.visitor_id for other in self.waiting_jobs)
        if visitor_job_count >= MAX_WAITING_JOBS_PER_VISITOR:
            raise InputError(
                f"The queue is full: {visitor_job_count} of your jobs are waiting. Try later."
            )

    def _get_next_job(self) -> Job | None:
        if len(self.running_jobs) >= self._worker_count:
            return None
        busy_visitor_ids = {job.visitor_id for job in self.running_jobs}
        admits_long_job = sum(job.is_long for job in self.running_jobs) < self._worker_count - 1
        eligible_jobs = (
            job
            for job in self.waiting_jobs
            if job.visitor_id not in busy_visitor_ids and (admits_long_job or not job.is_long)
        )
        return next(eligible_jobs, None)


def register_cancellation_hook() -> RemovableHandle:
    """Make every `torch.nn.Module` call on a job's thread a cancellation point.

    This interrupts SAM's encoder, tiled detection and enrollment, which report no progress. It
    is unsafe with `DynamicBatcher`, where one thread runs the forward passes of several jobs.
    """

    def check_current_job(*_: object) -> None:
        if job := _current_job.get():
            job.raise_if_cancelled()

    return register_module_forward_pre_hook(check_current_job)
