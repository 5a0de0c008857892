"""The search among releases, on rows of letters: b is bad, g is good and s cannot be judged."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reducer.search.bounds import find_bound

STANDINGS = {"b": "bad", "g": "good", "s": "skipped"}


def searched(letters, **how):
    tried = []

    def judge(version):
        tried.append(int(version))
        return STANDINGS[letters[int(version)]]

    bound = find_bound([str(at) for at in range(len(letters))], judge, **how)
    assert len(tried) == len(set(tried))
    return *(each and int(each) for each in (bound.bad, bound.good)), tried


@pytest.mark.parametrize("far_end_first", [False, True])
@pytest.mark.parametrize("length", [0, 1, 2, 35])
def test_every_bound_is_found_in_about_log2_tries(length, far_end_first):
    for at in range(length + 1):
        bad, good, tried = searched("b" * at + "g" * (length - at), far_end_first=far_end_first)
        assert (bad, good) == (at - 1 if at else None, at if at < length else None)
        assert len(tried) <= math.ceil(math.log2(length + 1)) + far_end_first


def test_a_bug_that_the_newest_release_has_costs_one_try():
    assert searched("b" * 30, far_end_first=True) == (29, None, [29])


@pytest.mark.parametrize(
    ("letters", "bad", "good"),
    [
        ("bbbg" + "s" * 30, 2, 3),
        ("bbbb" + "s" * 30, 3, None),
        ("bbbbbbbsggggggg", 6, 8),
        ("bbbbbbbsbbbbggg", 11, 12),
        ("bbssssssssgggggggggg", 1, 10),
        ("bssssssssssssssssssg", 0, 19),
    ],
)
def test_the_search_goes_around_skipped_releases_without_fetching_them_all(letters, bad, good):
    *found, tried = searched(letters)
    assert found == [bad, good] and len(tried) <= 13


@given(st.text("bgs", max_size=20), st.booleans())
def test_a_bound_rests_only_on_releases_that_were_judged(letters, far_end_first):
    bad, good, tried = searched(letters, far_end_first=far_end_first)
    assert bad is None or (letters[bad] == "b" and bad in tried)
    assert good is None or (letters[good] == "g" and good in tried)
    between = range(0 if bad is None else bad + 1, len(letters) if good is None else good)
    assert all(letters[at] == "s" for at in tried if at in between)
