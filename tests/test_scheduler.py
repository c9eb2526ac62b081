import threading

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ui_harness import TIMEOUT_SECONDS, wait_until

from rgdm.preprocessing.errors import InputError
from rgdm.ui import scheduler as scheduler_module
from rgdm.ui.scheduler import Job, JobCancelled, Scheduler, register_cancellation_hook


class HeldJob(Job):
    """Occupies a worker until `finish`."""

    def __init__(self, scheduler, visitor_id, is_long=False):
        super().__init__(scheduler, visitor_id)
        self._may_finish = threading.Event()

        def hold_worker():
            self.acquire_worker(is_long)
            assert self._may_finish.wait(TIMEOUT_SECONDS)

        self.future = self.start(hold_worker)
        wait_until(
            lambda: self in scheduler.running_jobs + scheduler.waiting_jobs or self.future.done()
        )
        wait_until_settled(scheduler)

    def finish(self):
        self._may_finish.set()
        wait_until(lambda: self not in self._scheduler.running_jobs)
        wait_until_settled(self._scheduler)


def wait_until_settled(scheduler):
    def is_settled():
        with scheduler._condition:
            return scheduler._get_next_job() is None

    wait_until(is_settled)


def finish_all_jobs(scheduler):
    while scheduler.running_jobs:
        scheduler.running_jobs[0].finish()


@given(st.lists(st.tuples(st.sampled_from("abc"), st.booleans()), max_size=6))
def test_every_job_runs_within_the_limits(requests):
    scheduler = Scheduler()
    jobs = [HeldJob(scheduler, visitor_id, is_long) for visitor_id, is_long in requests]
    while running_jobs := list(scheduler.running_jobs):
        assert len({job.visitor_id for job in running_jobs}) == len(running_jobs) <= 2
        assert sum(job.is_long for job in running_jobs) <= 1
        running_jobs[-1].finish()
    assert [job.future.result(TIMEOUT_SECONDS) for job in jobs] == [None] * len(jobs)


def test_long_jobs_leave_a_worker_to_short_jobs():
    scheduler = Scheduler()
    long_jobs = [HeldJob(scheduler, visitor_id, is_long=True) for visitor_id in "ab"]
    short_job = HeldJob(scheduler, "c")
    assert scheduler.running_jobs == [long_jobs[0], short_job]
    finish_all_jobs(scheduler)


def test_new_visitor_overtakes_a_backlog():
    scheduler = Scheduler()
    backlog = [HeldJob(scheduler, visitor_id) for visitor_id in "ababab"]
    new_job = HeldJob(scheduler, "c")
    backlog[0].finish()
    assert new_job in scheduler.running_jobs
    finish_all_jobs(scheduler)


def test_slow_job_is_rescheduled_as_long(monkeypatch):
    monkeypatch.setattr(scheduler_module, "LONG_JOB_SECONDS", -1)
    scheduler = Scheduler()
    long_job, job = HeldJob(scheduler, "a", is_long=True), Job(scheduler, "b")
    job.acquire_worker()
    future = job.start(lambda: job.create_progress_callback("Fitting", may_become_long=True)(0.5))
    wait_until(lambda: scheduler.waiting_jobs == [job])
    long_job.finish()
    future.result(TIMEOUT_SECONDS)
    assert job.progress == (0.5, "Fitting")


def test_one_visitor_cannot_fill_the_queue(monkeypatch):
    monkeypatch.setattr(scheduler_module, "MAX_WAITING_JOBS", 2)
    monkeypatch.setattr(scheduler_module, "MAX_WAITING_JOBS_PER_VISITOR", 1)
    scheduler = Scheduler()
    jobs = [HeldJob(scheduler, visitor_id) for visitor_id in "aaabbc"]
    for index, message in {2: "1 of your jobs", 5: "2 jobs"}.items():
        with pytest.raises(InputError, match=message):
            jobs[index].future.result(TIMEOUT_SECONDS)
    jobs[1].cancel()
    assert isinstance(jobs[1].future.exception(TIMEOUT_SECONDS), JobCancelled)
    assert scheduler.waiting_jobs == [jobs[4]]
    finish_all_jobs(scheduler)


def test_cancellation_interrupts_a_network_between_layers():
    network, job, finished_layers = (
        torch.nn.Sequential(torch.nn.ReLU(), torch.nn.ReLU()),
        Job(Scheduler(), "a"),
        [],
    )
    for layer in network:
        layer.register_forward_hook(lambda layer, *_: finished_layers.append(layer) or job.cancel())
    with register_cancellation_hook():
        future = job.start(lambda: network(torch.ones(1)))
        assert isinstance(future.exception(TIMEOUT_SECONDS), JobCancelled)
        assert finished_layers == [network[0]]
        assert network(torch.ones(1)) == 1  # other threads are unaffected
