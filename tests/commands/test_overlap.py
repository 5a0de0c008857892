"""Runs that overlap change neither the way of a search nor, without guesses, its work."""

import math
from collections import Counter

import pytest

from reducer.commands import capacity
from reducer.oracle import payoff
from reducer.search.driver import Driver
from reducer.workers.worker import Worker
from tests.graphs import chain


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["when=n30>n31,switches=1", "when=n30>n31,fault=error"])
def test_without_guesses_the_next_candidate_is_begun_early_and_never_in_vain(
    reduce, monkeypatch, fault
):
    for limit in ("WORTHWHILE", "WORTHWHILE_IF_HOPEFUL"):
        monkeypatch.setattr(payoff, limit, math.inf)
    alone, together = (reduce(chain(38), fault, jobs=jobs, output=f"j{jobs}") for jobs in (1, 2))
    assert alone.model_path.read_bytes() == together.model_path.read_bytes()
    assert alone.checks == together.checks
    steps = zip(alone.record["steps"], together.record["steps"], strict=True)
    assert max(early["checks"] - late["checks"] for late, early in steps) == 1


@pytest.mark.slow
def test_draws_that_were_begun_early_are_not_made_again(reduce, monkeypatch):
    post, repeated = Worker.post, Counter()

    def counting(worker, job):
        repeated[jobs] += job.runs > 1
        return post(worker, job)

    monkeypatch.setattr(Worker, "post", counting)
    for jobs in (1, 2):
        reduce(chain(60), "when=n30", jobs=jobs, output=f"j{jobs}")
    assert repeated[1] == repeated[2] > 0


@pytest.mark.slow
def test_guesses_in_a_bisection_do_not_move_its_end(reduce, monkeypatch):
    monkeypatch.setattr(payoff, "WORTHWHILE_IF_HOPEFUL", 0)
    fault = "when=n40>n41+n41>n42"
    alone, together = (reduce(chain(90), fault, jobs=jobs, output=f"j{jobs}") for jobs in (1, 2))
    first, same = (each.record["steps"][0] for each in (alone, together))
    assert (first["summary"], first["nodes"]) == (same["summary"], 3)
    assert alone.model_path.read_bytes() == together.model_path.read_bytes()


@pytest.mark.slow
def test_a_time_limit_does_not_lose_the_success_that_is_being_confirmed(reduce, monkeypatch):
    look_beyond = Driver._look_beyond

    def out_of_time(driver, *arguments):
        driver.checker.setup.ledger.deadline = 0.0
        look_beyond(driver, *arguments)

    monkeypatch.setattr(Driver, "_look_beyond", out_of_time)
    result = reduce(chain(20), "when=n10", jobs=2, passes=["delete"])
    assert (result.record["minimal"], result.nodes_after) == (False, 10)


def test_jobs_are_as_many_as_the_memory_holds(monkeypatch):
    monkeypatch.setattr(capacity.os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert [capacity.jobs_that_fit(each) for each in (1, 2**60)] == [64, 1]
