"""The number of jobs changes neither the way of a search nor its result."""

import pytest

from reducer.commands import capacity
from tests.graphs import chain


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["when=n40>n41+n41>n42,switches=1", "when=n30>n31,fault=error"])
def test_more_jobs_take_the_same_steps_to_the_same_bytes(reduce, fault):
    alone, together = (reduce(chain(48), fault, jobs=jobs, output=f"j{jobs}") for jobs in (1, 3))
    assert alone.model_path.read_bytes() == together.model_path.read_bytes()
    assert alone.record["steps"] == together.record["steps"]


def test_jobs_are_as_many_as_the_memory_holds(monkeypatch):
    monkeypatch.setattr(capacity.os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert [capacity.jobs_that_fit(each) for each in (1, 2**60)] == [64, 1]
