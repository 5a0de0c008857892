"""A large model gets no more nudged runs than its verdict needs."""

import numpy as np
import pytest

from reducer.inputs.sets import Example
from reducer.oracle import draws, examine
from reducer.oracle.find_failure import find_failure
from reducer.workers.workers import Workers
from tests.graphs import chain, make_case, parse, random_feeds
from tests.oracle.test_rounding import last_bit_off
from tests.search.in_process import checking, simulated


@pytest.fixture
def nudged(monkeypatch):
    """The size of each nudged model that is run, where every model counts as large."""
    sizes, submit = [], Workers.submit

    def counting(self, backend, case, limits, trial=None):
        if any(node.op_type == "RandomUniformLike" for node in case.model.graph.node):
            named = sum(bool(node.name) for node in case.model.graph.node)
            sizes.extend([named] * trial.runs)
        return submit(self, backend, case, limits, trial)

    monkeypatch.setattr(Workers, "submit", counting)
    monkeypatch.setattr(examine, "LARGE_BYTES", 0)
    monkeypatch.setattr(draws.Draws, "are_dear", True)
    return sizes


def found_in(model, backend, feeds, folder):
    with checking(backend) as checker:
        example = Example(make_case(model, folder, feeds), "given")
        return find_failure(checker, [example], print, to_reduce=True)


def test_only_the_failing_part_is_nudged(tmp_path, nudged):
    model = chain(120, {80: "Tanh"})
    found = found_in(model, simulated(when="Tanh"), random_feeds(model), tmp_path)
    assert (found.status, found.case.nodes) == ("fails", 120)
    assert nudged and max(nudged) <= 40


def test_a_part_that_differs_by_rounding_proves_nothing(tmp_path, nudged):
    negations = " ".join(f"t{at + 1} = Neg(t{at})" for at in range(60))
    model = parse(
        f"""g (float[4] x) => (float[4] y) <float k = {{3}}> {{
            t0 = Identity(x) {negations} a = Mul(t60, k) b = Floor(a) y = Sin(b) }}"""
    )
    feeds = {"x": np.array([1, 0.4, 0.5, 2], "f")}
    found = found_in(model, last_bit_off("Mul_a"), feeds, tmp_path)
    assert (found.status, found.amplifier.node) == ("rounding", "Floor_b")
    assert min(nudged) < 30 < max(nudged)
