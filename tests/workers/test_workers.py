"""The seam: every run is a future from `Workers.submit`."""

import contextlib

import numpy as np
import psutil
import pytest

from reducer.workers.backend import Backend
from reducer.workers.limits import Limits
from reducer.workers.process import Host
from reducer.workers.scratch import Scratch
from reducer.workers.spec import parse_spec
from reducer.workers.worker import Adapter
from reducer.workers.workers import Trial, Workers
from tests.graphs import chain, make_case

SIMULATED = """
import os, time
def compile(model, options):
    pass
def run(compiled, feeds):
    time.sleep(float(feeds["x"].flat[0]))
    return [feeds["x"] * 0 + os.getpid()]
"""


@pytest.fixture
def submit(tmp_path):
    """Submits a run that takes so many seconds, and whose outputs are its process's id."""
    (tmp_path / "simulated.py").write_text(SIMULATED)
    backend = Backend(Adapter(parse_spec(tmp_path / "simulated.py")))

    def submit(seconds, jobs, **trial):
        workers.jobs = jobs
        case = make_case(chain(1), tmp_path, {"x": np.full((2, 4), seconds, "d")})
        return workers.submit(backend, case, Limits(), Trial(**trial))

    scratch = Scratch()
    with contextlib.closing(scratch), contextlib.closing(Workers(Host(scratch))) as workers:
        yield submit


def process_of(future):
    return future.result().runs[0]["t0"].flat[0]


def test_there_are_as_many_processes_as_jobs_and_no_answer_is_lost(submit):
    futures = [submit(0, jobs=2) for _ in range(5)]
    assert len({process_of(each) for each in reversed(futures)}) == 2


def test_with_one_job_a_run_that_nobody_awaits_is_never_made(submit):
    submit(3600, jobs=1)
    assert process_of(submit(0, jobs=1))


def test_a_cancelled_run_gives_way_and_runs_again_if_it_is_awaited(submit):
    endless, quick = submit(3600, jobs=2), submit(0, jobs=2)
    endless.cancel()
    quick.cancel()
    others = [submit(0, jobs=2) for _ in range(2)]
    assert len({process_of(each) for each in others}) == 2
    assert process_of(quick)


@pytest.mark.parametrize("jobs", [1, 2])
def test_each_fresh_trial_has_a_process_that_ends_with_it(submit, jobs):
    futures = [submit(0, jobs, fresh=True) for _ in range(3)]
    processes = {int(process_of(each)) for each in futures}
    assert len(processes) == 3 and not any(map(psutil.pid_exists, processes))


def test_a_cancelled_fresh_trial_is_ended_at_once(submit):
    before = set(psutil.Process().children())
    endless = submit(3600, jobs=2, fresh=True)
    started = set(psutil.Process().children()) - before
    endless.cancel()
    assert sum(not each.is_running() for each in started) == 1
