"""Each way to fail, from the model to the verified folder, through real worker processes."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

import reducer
from tests import simulated_backend
from tests.graphs import SHAPE, chain, parse
from tests.search.in_process import simulated

pytestmark = pytest.mark.slow


def names(result):
    return [node["name"] for node in result.record["nodes"]]


def repro(result):
    return subprocess.run(
        [sys.executable, result.folder / "repro.py"], capture_output=True
    ).returncode


@pytest.mark.parametrize(
    ("fault", "kind"),
    [("nan", "mismatch"), ("error", "error"), ("crash", "crash"), ("hang", "hang")],
)
def test_the_kind_is_found_and_kept(reduce, fault, kind):
    timeout = 1.5 if fault == "hang" else None
    result = reduce(chain(4), f"when=n2,fault={fault}", timeout=timeout, passes=["delete"])
    assert (result.kind, result.record["original_kind"], names(result)) == (kind, kind, ["n2"])
    assert repro(result) == 1


def test_a_compile_may_take_longer_than_a_run(reduce, monkeypatch):
    monkeypatch.setattr("reducer.workers.limits.RUN_FLOOR", 1.0)
    model = parse("g () => (float[1] y) <float[1] w = {1}> { y = Neg(w) }")
    assert reduce(model, "delay=1.5", repeat=1, inputs=None).status == "agrees"


@pytest.mark.parametrize("per", ["run", "compile", "process"])
def test_a_fault_that_shows_in_30_percent_ends_minimal(reduce, per, monkeypatch):
    options = {"passes": ["grow", "delete"]}
    if per != "run":  # it is evenly spaced, so a few tries will do; each may start an interpreter
        monkeypatch.setattr("reducer.oracle.flakiness.FULL_SAMPLE", 6)
        options = {"passes": ["delete"], "repeat": 4, "jobs": 1}
    model = chain(3 if per == "process" else 20)
    result = reduce(model, f"when=n1>n2,rate=0.3,per={per},seed=1", **options)
    assert (result.kind, result.record["original_kind"]) == ("flaky", "flaky")
    assert names(result) == ["n1", "n2"]
    flaky = result.record["flaky"]
    assert 0 < flaky["failing_runs"] < flaky["runs"]


def test_a_failure_that_never_shows_again_gives_no_reproducer(reduce):
    calls = []

    def fails_only_at_first(model, feeds):
        calls.append(model)
        options = {"when": "n0"} if len(calls) == 1 else {}
        return simulated_backend.run(simulated_backend.compile_proto(model, options), feeds)

    result = reduce(chain(2), backend=fails_only_at_first, repeat=2, passes=["delete"])
    assert (result.status, result.model_path) == ("unconfirmed", None)
    assert [path.name for path in result.folder.iterdir()] == ["result.json"]


def test_a_fault_is_reduced_where_nothing_can_run_the_model(reduce):
    model = chain(20)
    model.graph.node[9].op_type, model.graph.node[9].domain = "Rfft", "com.microsoft"  # CUDA only
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    result = reduce(model)
    assert (result.kind, names(result)) == ("error", ["n9"])
    assert [path.name for path in (result.folder / "test_data_set_0").iterdir()] == ["input_0.pb"]
    assert any("No expected outputs" in note for note in result.record["notes"])
    assert repro(result) == 1


def test_a_model_that_the_checker_rejects_is_reduced_with_a_warning(reduce):
    model = chain(10)
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 5
    result = reduce(model, backend=simulated(when="n4"), passes=["delete"])
    assert names(result) == ["n4"]
    assert "onnx.checker rejects" in result.record["warnings"][0]


def test_a_shared_nan_is_agreement_and_its_origin_is_named():
    model = parse("g (float[2] x) => (float[2] y) { a = Neg(x)\n b = Sqrt(a)\n y = Sin(b) }")
    comparison = reducer.check(model, inputs={"x": np.float32([4, -1])}, repeat=1)
    assert comparison.agrees
    assert "Sqrt_b (Sqrt) first made it, from a in [-4, 1]" in " ".join(comparison.notes)


@pytest.mark.parametrize(
    ("offset", "side"), [(0, "the reference"), (1, "the backend"), (7, "neither side")]
)
def test_expected_outputs_say_which_side_they_support(offset, side):
    x = np.float32([1, 2])
    comparison = reducer.check(
        parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"),
        backend=simulated(when="Neg"),
        inputs={"x": x},
        expected={"y": offset - x},
    )
    assert comparison.notes[0].startswith(f"Your expected outputs match {side}")


def test_layers_tell_a_nodes_own_error_from_what_it_inherits():
    layers = reducer.check(chain(5), backend=simulated(when="n2"), layers=True).layers
    assert [layer.own > 0.1 for layer in layers] == [False, False, True, False, False]
    assert [layer.accumulated > 0.1 for layer in layers] == [False, False, True, True, True]


@pytest.mark.parametrize("limit", [{"max_checks": 6}, {"time_limit": 0.001}])
def test_a_limit_stops_early_with_a_verified_result(reduce, limit):
    result = reduce(chain(100), "when=n20+n80", **limit)
    assert (result.status, result.record["minimal"]) == ("reduced", False)
    assert result.checks <= 6
    assert repro(result) == 1


def test_a_run_begun_ahead_is_held_to_the_time_limit_too():
    slow = f"{simulated_backend.__file__}:delay="
    comparison = reducer.check(chain(2), backend=f"{slow}0.6", reference=f"{slow}1", timeout=0.3,
                               inputs={"x": np.ones(SHAPE, "f")})  # fmt: skip
    assert comparison.kind == "hang"


def test_a_check_that_is_slow_only_beside_others_is_no_hang(reduce, tmp_path):
    """The simulated backend stalls whenever another process is compiling too."""
    (tmp_path / "crowded.py").write_text(
        Path(simulated_backend.__file__).read_text()
        + f"""
import filelock
_compile = compile
def compile(model, options):
    try:
        with filelock.FileLock({str(tmp_path / "busy")!r}, timeout=0):
            return _compile(model, options)
    except filelock.Timeout:
        open({str(tmp_path / "stalled")!r}, "w").close()
        time.sleep(3600)
"""
    )
    given = {"backend": "crowded.py:when=n1,delay=0.1", "timeout": 1, "passes": ["delete"]}
    result = reduce(chain(4), jobs=2, **given)
    assert (tmp_path / "stalled").exists()
    assert (result.kind, result.nodes_after, result.record["other_failures"]) == ("mismatch", 1, [])


def test_the_search_does_not_slip_to_an_output_that_the_reference_never_wrote(reduce, tmp_path):
    (tmp_path / "simulated_reference.py").write_text(
        """import os, numpy as np
def compile(model, options):
    pass
def run(compiled, feeds):
    x = feeds['x']
    stray = float(os.environ.get('MALLOC_PERTURB_', 9))
    return [np.sin(x) if x.any() else np.full_like(x, stray)]
"""
    )
    model = parse("g (float[1] x) => (float[1] y) { y = Sin(x) }")
    result = reduce(model, "when=Sin", reference="simulated_reference.py", passes=["values"])
    assert [step["summary"] for step in result.record["steps"]] == ["set all values to ones"]
