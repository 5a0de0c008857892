from hypothesis import given
from hypothesis import strategies as st

from reducer.repairs.precision.selection import grow, prune

RANKED = [f"n{at}" for at in range(200)]


@given(st.sets(st.sampled_from(RANKED), max_size=6))
def test_a_few_needed_items_are_found_in_few_tries(needed):
    tries = []

    def enough(names):
        tries.append(names)
        return needed <= set(names)

    found = grow(RANKED, enough)
    assert set([found, *prune(found, enough)][-1]) == needed
    assert len(tries) <= 10 + 25 * len(needed)


def test_a_list_that_is_all_needed_costs_about_one_try_for_each_item():
    tries = []
    assert not list(prune(RANKED, lambda names: tries.append(names)))
    assert len(tries) <= len(RANKED) + 8


def test_nothing_is_found_if_all_is_not_enough():
    assert grow(RANKED, lambda names: False) is None
