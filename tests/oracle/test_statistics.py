import pytest
from hypothesis import given
from hypothesis import strategies as st

from reducer.oracle.cure import fewest
from reducer.oracle.repeats import CONFIDENCE, cautious_rate, trials_needed


@pytest.mark.parametrize(("rate", "trials"), [(0.3, 13), (0.5, 7), (1.0, 3), (0.0, 100)])
def test_trials_needed(rate, trials):
    assert trials_needed(rate) == trials


@given(rate=st.floats(0.05, 0.99))
def test_the_chosen_repeats_reach_the_stated_confidence(rate):
    trials = trials_needed(rate)
    assert (1 - rate) ** trials <= 1 - CONFIDENCE


@given(trials=st.integers(1, 100), data=st.data())
def test_the_cautious_rate_is_below_the_observed_one(trials, data):
    hits = data.draw(st.integers(1, trials))
    assert 0 < cautious_rate(hits, trials) < hits / trials


@given(needed=st.sets(st.integers(0, 63), min_size=1, max_size=3))
def test_the_fewest_switches_are_found_in_few_tries(needed):
    names, tries = [f"s{at:02}" for at in range(64)], []

    def works(chosen):
        tries.append(chosen)
        return {names[at] for at in needed} <= set(chosen)

    assert fewest(names, works) == [names[at] for at in sorted(needed)]
    assert len(tries) <= 7 * len(needed) + 1
