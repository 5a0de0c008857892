"""Whatever the oracle answers, these passes propose valid models, end, and then stay ended."""

import pytest

from reducer.search.passes.bodies import reduce_bodies
from reducer.search.passes.shapes import drop_axes, shrink_shapes
from reducer.search.passes.tidy import tidy
from reducer.search.passes.unwrapping import fewer_trips, unwrap
from reducer.search.passes.values import simplify_values
from tests.graphs import evaluate, make_case, random_graph
from tests.search.greedy import shrink
from tests.wrappers import WRAPPERS, steps, wrapped

PASSES = [reduce_bodies, fewer_trips, unwrap, tidy, shrink_shapes, drop_axes, simplify_values]


def capricious(case):
    """Takes about a third of all cases, and always the same ones."""
    assert evaluate(case) is not None
    return int(case.digest, 16) % 3 == 0


@pytest.mark.parametrize("which", [*range(8), *WRAPPERS])
def test_a_fixed_point_is_reached_repeatably_and_is_stable(which, tmp_path):
    model = wrapped(which, steps(7)) if which in WRAPPERS else random_graph(which, 9)
    case = make_case(model, tmp_path)
    first = shrink(case, PASSES, capricious)
    assert first.case.smaller_than(case)
    assert shrink(case, PASSES, capricious).taken == first.taken
    assert shrink(first.case, PASSES, capricious).taken == []
