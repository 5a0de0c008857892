import contextlib
import math

import pytest

from reducer.backends.process import Host
from reducer.backends.scratch import Scratch
from reducer.backends.spec import parse_spec
from reducer.oracle import payoff
from reducer.oracle.bisection import shortest_start
from reducer.oracle.observer import Observer
from reducer.oracle.setup import Setup
from tests import simulated_backend
from tests.graphs import chain, make_case


@pytest.fixture
def observer(monkeypatch):
    monkeypatch.setattr(payoff, "WORTHWHILE", 0)
    backend = parse_spec(simulated_backend.__file__)
    with contextlib.closing(Scratch()) as scratch:
        observer = Observer(Setup(backend, None, Host(scratch), jobs=2))
        with contextlib.closing(observer.rig):
            yield observer


def test_a_guess_is_begun_only_where_a_worker_is_free_for_it(observer, tmp_path):
    first, long, current, guess = (make_case(chain(size), tmp_path) for size in (1, 2, 3, 4))
    observer.observe(first)
    observer.begin(long)
    observer.begin_in_turn(current, [guess])
    assert observer.setup.ledger.checks == 3
    assert not observer.rig.has_begun(guess)
    observer.observe(long)
    observer.begin_in_turn(current, [guess])
    assert observer.setup.ledger.checks == 4
    assert observer.rig.has_begun(guess)


def test_a_guess_behind_a_hopeful_case_needs_a_slower_backend(observer, tmp_path, monkeypatch):
    monkeypatch.setattr(payoff, "WORTHWHILE_IF_HOPEFUL", math.inf)
    first, current, guess = (make_case(chain(size), tmp_path) for size in (1, 2, 3))
    observer.observe(first)
    observer.begin_in_turn(current, [guess], hopeful=True)
    assert (observer.rig.has_begun(current), observer.rig.has_begun(guess)) == (True, False)


def test_one_case_can_be_spared_when_the_rest_are_abandoned(observer, tmp_path):
    cases = [make_case(chain(size), tmp_path) for size in (1, 2)]
    for case in cases:
        observer.begin(case)
    observer.rig.abandon(but=cases[1])
    assert list(map(observer.rig.has_begun, cases)) == [False, True]
    observer.observe(cases[1])
    assert observer.setup.ledger.checks == 2


@pytest.mark.parametrize("needed", range(1, 12))
def test_a_bisection_announces_the_try_that_follows_a_success(needed):
    tries, announced = [], {}

    def is_enough(start):
        tries.append(len(start))
        return len(start) >= needed

    def announce(now, then):
        announced[len(now)] = len(then)

    assert len(shortest_start(list("abcdefghijk"), is_enough, announce)) == needed
    for tried, following in zip(tries, [*tries[1:], None], strict=True):
        if tried >= needed:
            assert announced.get(tried) == following
