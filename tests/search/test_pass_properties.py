"""Whatever the oracle answers, every pass proposes valid models, ends, and then stays ended."""

import pytest

from reducer.graph.recording import Recording
from reducer.search.passes.table import PASSES
from reducer.search.proposal import Scene
from tests.graphs import chain, evaluate, make_case, parse, random_graph
from tests.search.greedy import shrink
from tests.wrappers import WRAPPERS, steps, wrapped

MODELS = {
    **{f"random {seed}": random_graph(seed, 9) for seed in range(3)},
    **{kind: wrapped(kind, steps(4)) for kind in WRAPPERS},
    "long": chain(26),
    "varied": parse("""g (float[N,1,3] x, float[N,1,3] z) => (float[N,1,3] y, float[N,1,3] other)
        <float k = {0.3}, float top = {0.7}> {
            a = Sin(k)  b = Mul(x, a)  c = Clip(b, , top)  d = Neg(c)  y = Sum(d, x, z)
            other = LeakyRelu<alpha = 0.01>(z) }"""),
}


def scene(case):
    """With the hints without which some passes propose nothing."""
    values = evaluate(case)
    assert values is not None, "ONNX Runtime refuses the case"
    recording = Recording(case, values)
    focus = tuple(recording.flow.operations[-1:])
    return Scene(recording, evaluate, case.output_names, focus, order_sensitive=True)


def capricious(case):
    """Takes about a third of the cases that run, and always the same ones."""
    return int(case.digest, 16) % 3 == 0 and evaluate(case) is not None


def strict(case):
    assert evaluate(case) is not None
    return int(case.digest, 16) % 3 == 0


def fixed_point(case, passes, oracle=capricious):
    first = shrink(case, passes, oracle, scene)
    assert shrink(case, passes, capricious, scene).taken == first.taken
    assert shrink(first.case, passes, capricious, scene).taken == []
    return first


@pytest.mark.parametrize("row", PASSES, ids=lambda row: row.name)
def test_each_pass_reaches_a_fixed_point_repeatably(row, tmp_path):
    cases = (make_case(model, tmp_path) for model in MODELS.values())
    # A bypass may change a size that only a run shows to be wrong. The driver then refuses it.
    oracle = capricious if row.name == "bypass" else strict
    checks = sum(fixed_point(case, [row.propose], oracle).checks for case in cases)
    assert checks, "none of MODELS gives this pass anything to do: add one that does"


@pytest.mark.parametrize("name", MODELS)
def test_all_passes_together_reach_one_too(name, tmp_path):
    case = make_case(MODELS[name], tmp_path)
    assert fixed_point(case, [row.propose for row in PASSES]).case.smaller_than(case)
