"""What real exports do to the reducer, each on a small model with the same trait."""

import numpy as np
import pytest

from reducer.graph.case import Case
from reducer.graph.store import Store
from reducer.oracle import amplifiers
from reducer.oracle.distance import relative_distance
from reducer.workers.workers import Workers
from tests.graphs import parse
from tests.oracle.test_rounding import STEP, diagnosed, last_bit_off
from tests.search.in_process import simulated


def test_a_sum_of_durations_is_exact(tmp_path):
    """Nudged, it was truncated to one frame less, and so seemed to explain a wrong length."""
    model = """g (float[4] x) => (int64[1] frames) {
        durations = Ceil(x)
        total = ReduceSum(durations)
        frames = Cast<to=7>(total)
    }"""
    feeds = {"x": np.array([1.5, 2.5, 0.5, 3.5], "f")}
    backend = simulated(when="ReduceSum+Cast", at="ReduceSum")
    found = diagnosed(model, backend, feeds, tmp_path)
    assert (found.status, found.notes) == ("fails", ())


def test_large_tensors_are_watched_in_fewer_draws(tmp_path, monkeypatch):
    """Ten draws of every tensor of a speech model took 11 GB."""
    watched, submit = [], Workers.submit

    def counting(self, backend, case, *how):
        nudged = any(node.op_type == "RandomUniformLike" for node in case.model.graph.node)
        watched.extend([case] * (nudged and len(case.output_names) > 1))
        return submit(self, backend, case, *how)

    monkeypatch.setattr(Workers, "submit", counting)
    monkeypatch.setattr(amplifiers, "BATCH_BYTES", 1000)
    feeds = {"x": np.ones(100, "f")}
    found = diagnosed(STEP.replace("[4]", "[100]"), last_bit_off("Mul_a"), feeds, tmp_path)
    assert (found.status, found.amplifier.node) == ("rounding", "Floor_b")
    assert len(watched) == 1


@pytest.mark.parametrize(
    "moved", [[1, 0, 3.5], [1, 1e-3, 3], [np.nan, 0, 3], [np.inf, 0, 3], [-3e38, 0, 3]]
)
@pytest.mark.parametrize("first", [1, np.nan, np.inf, 3e38])
def test_float32_movement_is_measured_as_in_float64(first, moved):
    narrow = np.array([first, 0, 3], "f"), np.array(moved, "f")
    wide = [each.astype(np.float64) for each in narrow]
    assert relative_distance(*narrow) == pytest.approx(relative_distance(*wide))


def test_weights_that_two_cases_share_are_not_read_to_order_them(tmp_path):
    store, model = (
        Store(tmp_path),
        parse("g (float[N] x, float[N] w) => (float[N] y) {y = Mul(x, w)}"),
    )
    weights = store.put(np.full(10_000, 0.123, "f"))
    plain, odd = (
        Case(model, {"x": store.put(np.full(10_000, value, "f")), "w": weights}, store)
        for value in (1, 0.456)
    )
    store.path(weights).unlink()
    assert plain.smaller_than(odd)
    assert not odd.smaller_than(plain)
    assert not odd.smaller_than(odd)
