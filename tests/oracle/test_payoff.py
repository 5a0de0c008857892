from itertools import accumulate

import pytest

from reducer.oracle.payoff import TRIALS_KEPT, Payoff


def verdicts(own, backend):
    """Whether an ordinary guess and a hopeful one pay, after trials that took these times."""
    payoff = Payoff(accumulate(own, initial=100.0).__next__)
    for seconds in backend:
        payoff.note_trial(seconds)
    return payoff.guessing_pays(hopeful=False), payoff.guessing_pays(hopeful=True)


def test_nothing_is_guessed_before_the_first_trial():
    assert verdicts([], []) == (False, False)


@pytest.mark.parametrize("unit", [1e-4, 1e-2, 1.0])
@pytest.mark.parametrize(
    ("ratio", "expected"), [(0.5, (False, False)), (2, (True, False)), (8, (True, True))]
)
def test_the_speed_of_the_machine_does_not_matter(unit, ratio, expected):
    assert verdicts([unit] * 3, [unit * ratio] * 3) == expected


def test_one_slow_turn_on_either_side_changes_nothing():
    assert verdicts([1, 90, 1], [8, 8, 8]) == (True, True)
    assert verdicts([1, 1, 1], [0.5, 90, 0.5]) == (False, False)


def test_the_times_of_a_larger_case_are_forgotten():
    own, backend = [1] * 2 * TRIALS_KEPT, [0.5] * TRIALS_KEPT + [8] * TRIALS_KEPT
    assert verdicts(own, backend) == (True, True)
