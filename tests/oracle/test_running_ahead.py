import contextlib
import math

import pytest

from reducer.oracle import payoff
from reducer.oracle.bisection import shortest_start
from reducer.oracle.checker import Checker
from reducer.oracle.sides import Setup
from reducer.workers.process import Host
from reducer.workers.scratch import Scratch
from reducer.workers.spec import parse_spec
from tests import simulated_backend
from tests.graphs import chain, make_case


@pytest.fixture
def checker(monkeypatch):
    monkeypatch.setattr(payoff, "WORTHWHILE", 0)
    backend = parse_spec(simulated_backend.__file__)
    with contextlib.closing(Scratch()) as scratch:
        checker = Checker(Setup(backend, None, Host(scratch), jobs=2))
        with contextlib.closing(checker.rig):
            yield checker


def test_a_guess_is_begun_only_where_a_worker_is_free_for_it(checker, tmp_path):
    first, long, current, guess = (make_case(chain(size), tmp_path) for size in (1, 2, 3, 4))
    checker.observe(first)
    checker.begin(long)
    checker.begin_in_turn(current, [guess])
    assert checker.setup.ledger.checks == 3
    assert not checker.rig.has_begun(guess)
    checker.observe(long)
    checker.begin_in_turn(current, [guess])
    assert checker.setup.ledger.checks == 4
    assert checker.rig.has_begun(guess)


def test_a_guess_behind_a_hopeful_case_needs_a_slower_backend(checker, tmp_path, monkeypatch):
    monkeypatch.setattr(payoff, "WORTHWHILE_IF_HOPEFUL", math.inf)
    first, current, guess = (make_case(chain(size), tmp_path) for size in (1, 2, 3))
    checker.observe(first)
    checker.begin_in_turn(current, [guess], hopeful=True)
    assert (checker.rig.has_begun(current), checker.rig.has_begun(guess)) == (True, False)


def test_one_case_can_be_spared_when_the_rest_are_abandoned(checker, tmp_path):
    cases = [make_case(chain(size), tmp_path) for size in (1, 2)]
    for case in cases:
        checker.begin(case)
    checker.rig.abandon(but=cases[1])
    assert list(map(checker.rig.has_begun, cases)) == [False, True]
    checker.observe(cases[1])
    assert checker.setup.ledger.checks == 2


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
