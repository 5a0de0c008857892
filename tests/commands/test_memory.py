"""A program that reduces one model after another keeps none of them."""

import gc

import pytest

from reducer.graph.case import Case
from reducer.run_cache import clear_run_caches
from tests.graphs import chain


def cases_alive():
    gc.collect()
    return [each for each in gc.get_objects() if type(each) is Case]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["when=n30>n31", "when=n30>n31,fault=error"])
def test_no_case_outlives_its_run(reduce, fault):
    clear_run_caches()
    before = cases_alive()
    assert reduce(chain(60), fault, jobs=2).status == "reduced"
    assert [case.nodes for case in cases_alive() if case not in before] == []
