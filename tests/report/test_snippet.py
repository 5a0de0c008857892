"""snippet.py fails while the bug is there, passes without it, and is kept only if it failed."""

import ast
import contextlib
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from onnx import helper, numpy_helper

from reducer.commands.snippet_trial import SnippetTrial
from reducer.graph.recording import Recording
from reducer.oracle.checker import Checker
from reducer.oracle.compare import Tolerance, compare
from reducer.oracle.failure import Failure, WrongOutput
from reducer.oracle.repeats import ONCE
from reducer.oracle.sides import Sides
from reducer.oracle.tolerance import Tolerances
from reducer.report.privacy import Privacy
from reducer.report.reproducer import Reproducer
from reducer.report.snippet import calls
from reducer.report.snippet.literals import NoSnippet, assignment, wrapped
from reducer.report.snippet.script import Snippet
from reducer.report.snippet.setting import Setting, setting_of
from reducer.workers.assembly import backend_of
from reducer.workers.backend import Backend
from reducer.workers.limits import Limits
from reducer.workers.process import Host
from reducer.workers.runner import Fault
from reducer.workers.scratch import Scratch
from reducer.workers.spec import parse_spec
from reducer.workers.worker import Adapter
from reducer.workers.workers import Workers
from tests.adapters.hosted import require
from tests.graphs import make_case, parse
from tests.report.results import HOSTILE, X, hostile_model, zipped
from tests.search.in_process import search

NEG = parse("g (float[2,4] x) => (float[2,4] y) { y = Neg(x) }")


def sides(spec="ort", **more):
    return Sides(Backend(Adapter(parse_spec(spec))), None, **more)


def wrong(case, expected, got, **more):
    """A reproducer whose last output is `got`, and should be `expected`."""
    name, seen = case.output_names[-1], compare(expected, got, Tolerance())
    output = WrongOutput(name, seen.category, seen.summary, seen.margin, **more)
    return Reproducer(case, Failure((output,)), ONCE, {name: expected}), {name: got}


def drafted(case, expected, got, on=None, code="", **more):
    on = on or sides()
    setting = Setting("acme 1.2.3", on.backend.options, transforms=code)
    snippet = Snippet(*wrong(case, expected, got, **more), on, setting, Privacy(()))
    return next(snippet.drafts())


def run(text):
    exec(text, {"__name__": "__main__"})


def holds_both_ways(case, right, other, on=None):
    """The backend gives `right`. So a snippet passes if it expects that, and fails otherwise."""
    run(text := drafted(case, right, other, on))
    with pytest.raises(AssertionError):
        run(drafted(case, other, right, on))
    assert max(map(len, text.splitlines())) <= 100
    return text


@given(
    arrays.arrays(
        st.sampled_from(["f2", "f4", "f8", "i8", "u8", "i1", "?"]),
        arrays.array_shapes(min_dims=0, min_side=0, max_side=5),
    )
)
def test_values_are_written_exactly(value):
    names = {"np": np}
    exec("\n".join(part for line in assignment("x", value) for part in wrapped(line)), names)
    np.testing.assert_array_equal(names["x"], value, strict=True)
    assert (np.signbit(names["x"]) == np.signbit(value))[value == value].all()


@pytest.mark.parametrize(
    "spec",
    ["ort", "ort:opt=basic,threads=2,disable=ConstantFolding,session.disable_prepacking=1"]
    + ["onnx-reference"]
    + [pytest.param(name, marks=pytest.mark.slow) for name in ("openvino:precision=f32", "tract")]
    + [pytest.param("tvm:pipeline=zero,disable=FuseOps", marks=pytest.mark.slow)],
)
def test_each_backends_call_gives_the_right_output(spec, tmp_path):
    require(spec.partition(":")[0])
    model = parse(
        "g (float[?,4] x, float[4] b) => (float[?,4] y, int64[2] s) { y = Add(x, b) s = Shape(x) }"
    )
    case = make_case(model, tmp_path, {"x": X, "b": X[0]})
    text = holds_both_ways(case, np.array([2, 4]), np.array([2, 5]), on := sides(spec))
    assert on.backend.options.get("disable", "") in text


def test_names_and_strings_stay_text(tmp_path):
    model, feeds = hostile_model()
    case, y = make_case(model, tmp_path, feeds), np.sin(np.maximum(X, 0))
    plain, named = Snippet(*wrong(case, y, y + 1), sides(), Setting("", {}), Privacy(())).drafts()
    assert "script" not in plain and "script" in named
    run(plain), run(named)
    model = parse("g (string[6] x) => (string[12] y) { y = Concat<axis=0>(x, w) }")
    texts = np.array(HOSTILE, object)
    model.graph.initializer.append(numpy_helper.from_array(texts, "w"))
    both = np.concatenate([texts, texts])
    text = drafted(make_case(model, tmp_path, {"x": texts}), both, both[::-1])
    run(text)
    assert text.isascii() and "os" not in {getattr(n, "id", 0) for n in ast.walk(ast.parse(text))}


def test_a_large_but_plain_case_is_short(tmp_path):
    model = parse("g (float[40,50] x, float16[1] h) => (float[40,60] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.ones((50, 60), "f"), "w"))
    x = np.zeros((40, 50), "f")
    x[3, 7] = -2
    case, y = make_case(model, tmp_path, {"x": x, "h": np.ones(1, "e")}), x @ np.ones((50, 60), "f")
    assert len(holds_both_ways(case, y, -y).splitlines()) < 35
    noise = np.random.default_rng(0).normal(size=x.shape).astype("f")
    with pytest.raises(NoSnippet, match="too large"):
        drafted(make_case(model, tmp_path, {"x": noise, "h": np.ones(1, "e")}), y, -y)


def test_other_ways_to_be_wrong(tmp_path):
    case = make_case(NEG, tmp_path, {"x": X})
    assert ".shape ==" in holds_both_ways(case, -X, -X.T)
    assert ".dtype ==" in holds_both_ways(case, -X, -X.astype("d"))
    split = parse("g (float[2,4] x) => (seq(float[1,4]) y) { y = SplitToSequence(x) }")
    case = make_case(split, tmp_path, {"x": X})
    assert "actual[1]" in holds_both_ways(case, [X[:1], X[1:]], [X[:1], X[:1]])
    assert "len(actual)" in holds_both_ways(case, [X[:1], X[1:]], [X[:1]])


def test_an_element_that_rounding_moves_is_not_held_against_a_fix(tmp_path):
    case, noisy = make_case(NEG, tmp_path, {"x": X}), -X
    noisy[0, 0] += 0.5
    got = noisy.copy()
    got[1, 1] += 9
    own = Tolerance(elements=[(0, 1.0)])
    run(drafted(case, noisy, got, tolerance=own))
    with pytest.raises(AssertionError):
        run(drafted(case, got, noisy, tolerance=own))


def test_an_earlier_run_comes_first(tmp_path):
    case = make_case(NEG, tmp_path, {"x": X})
    on = sides(earlier=Recording(make_case(NEG, tmp_path, {"x": X + 70}), {}))
    before, after = holds_both_ways(case, -X, X, on).split("session.run")[:2]
    assert "74" in before and "74" not in after


def test_a_transform_may_write_files_and_drop_an_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parse("g (float[2,4] x, float[2,4] unused) => (float[2,4] y) { y = Neg(x) }")
    case = make_case(model, tmp_path / "case", {"x": X, "unused": X})
    code = "import onnx\ndel model.graph.input[1]\nonnx.save(model, 'made.onnx')\n"
    code += "model = onnx.load('made.onnx')"
    run(drafted(case, -X, X, code=code))
    with pytest.raises(AssertionError):
        run(drafted(case, -X, X, code=code + "\nmodel.graph.node[0].op_type = 'Identity'"))
    assert not list(tmp_path.glob("*.onnx"))


@pytest.mark.slow
@pytest.mark.parametrize("transform", ["ort-transformers", "ort-quantize:mode=static"])
def test_a_tools_own_call_works_in_a_snippet(transform, tmp_path):
    require("ort_transformers")
    model = parse("g (float[1,2] x) => (float[1,1] y) <float[2,1] w = {1,1}> { y = MatMul(x, w) }")
    case = make_case(model, tmp_path, {"x": np.ones((1, 2), "f")})
    on = Sides(backend_of("ort:opt=none", [transform]), None, Tolerances(0.1, 0.1))
    with contextlib.closing(Scratch()) as scratch, contextlib.closing(Workers(Host(scratch))) as w:
        setting = setting_of(Checker(on, w), case)
    y = np.full((1, 1), 2, "f")
    text = next(Snippet(*wrong(case, y, -y), on, setting, Privacy(())).drafts())
    subprocess.run([sys.executable, "-c", text], cwd=tmp_path, check=True)
    assert "onnxruntime 1." in text and not list(tmp_path.glob("*.onnx"))


def on_provider(name):
    return {"providers": repr([name]), "first": name}


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_snippet_does_not_pass_on_the_cpu_for_want_of_its_device(tmp_path):
    setting = Setting("", {}, on_provider("CUDAExecutionProvider"))
    case = make_case(NEG, tmp_path, {"x": X})
    with pytest.raises(RuntimeError, match="fell back"):
        run(next(Snippet(*wrong(case, -X, X), sides(), setting, Privacy(())).drafts()))


def test_code_from_one_machine_is_not_run_on_another(tmp_path):
    on = Sides(backend_of("ort", ["onnxslim:via=env"]), None)
    with pytest.raises(NoSnippet, match="different machines"):
        setting_of(SimpleNamespace(sides=on, workers=None), make_case(NEG, tmp_path, {"x": X}))


def test_a_plugin_is_registered_once_for_all_repeats(tmp_path):
    lines = ["assert not hasattr(plugin, 'done')", "plugin.done = True"]
    setting = Setting("", {}, {"lines": lines, **on_provider("CPUExecutionProvider")})
    flaky = wrong(make_case(NEG, tmp_path, {"x": X}), -X, X, varies=True)
    drafts = list(Snippet(*flaky, sides(), setting, Privacy(())).drafts())
    assert "for _ in range(20)" in drafts[0] and "mallopt" in drafts[1]
    exec(drafts[0], {"__name__": "__main__", "plugin": SimpleNamespace()})


def test_older_parsers_get_floats_and_gaps_that_they_read(tmp_path):
    model = parse("g (float[2,4] x) => (float[2,4] y) { t = Elu<alpha = 2.0>(x) }")
    model.graph.initializer.append(numpy_helper.from_array(np.array(-9, "f"), "top"))
    model.graph.node.append(helper.make_node("Clip", ["t", "", "top"], ["y"], "clip"))
    y = np.full_like(X, -9)
    text = holds_both_ways(make_case(model, tmp_path, {"x": X}), y, y + 1)
    assert "float = 2.0>" in text and "(t, , top)" in text


def test_what_only_this_machine_has_is_not_written(tmp_path):
    case = make_case(NEG, tmp_path, {"x": X})
    with pytest.raises(NoSnippet, match="custom_ops="):
        drafted(case, X, -X, sides(f"ort:custom_ops={tmp_path}/ops.so"))
    text = drafted(case, X, -X, sides("ort:env.KEY=hunter22,env.MODE=fast,share_env=MODE"))
    assert "hunter22" not in text and text.index('["MODE"] = "fast"') < text.index("import onnx")


def tried(monkeypatch, tmp_path, statement, fault=None, **more):
    """With a SIMULATED backend, whose run is that one statement."""
    call = calls.Call(["import time"], [], [statement])
    monkeypatch.setitem(calls.CALLS, "ort", lambda *_: call)
    case = make_case(NEG, tmp_path, {"x": X})
    reproducer, got = wrong(case, -X, X, **more)
    if fault:
        reproducer, got = replace(reproducer, failure=Failure.of_fault(fault, case)), {}
    with contextlib.closing(Scratch()) as scratch, contextlib.closing(Workers(Host(scratch))) as w:
        trial = SnippetTrial(Checker(sides(limits=Limits(1.0)), w), reproducer, got, Privacy(()))
        trial.finish(tmp_path)
    assert (tmp_path / "snippet.py").exists() == bool(trial.text) != bool(trial.why_not)
    return trial.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "fault", "is_kept"),
    [
        ('actual = -feeds["x"]', None, False),
        ('actual = feeds["x"].T', None, False),
        ("os.abort()", Fault("crash", "run", "", 6), True),
        ("time.sleep(60)", Fault("hang", "run", "no answer"), True),
        ('raise OSError("E1: no kernel fits")', Fault("error", "run", "no kernel fits"), True),
        ('raise OSError("wrong argument")', Fault("error", "run", "no kernel fits"), False),
    ],
)
def test_only_a_snippet_that_shows_the_failure_is_kept(
    statement, fault, is_kept, monkeypatch, tmp_path
):
    assert bool(tried(monkeypatch, tmp_path, statement, fault)) == is_kept


def test_a_flaky_failure_never_shrinks_to_expecting_zeros(tmp_path):
    rng = np.random.default_rng(0)

    def unwritten(model, feeds):  # SIMULATED
        return [rng.normal(size=np.shape(x)).astype("f") + 50 for x in feeds.values()]

    found = search(NEG, unwritten, tmp_path, {"x": X + 0.5})
    assert found.driver.state.signature.failure.flaky
    assert np.abs(found.case.feeds()["x"]).tolist() == 1


@pytest.mark.slow
def test_a_real_snippet_leads_the_report_and_runs_under_pytest(relu_clip, tmp_path):
    text = (relu_clip.folder / "snippet.py").read_text()
    assert len(text.splitlines()) <= 30 and text.count("assert") == 1
    report = (relu_clip.folder / "report.md").read_text("utf-8")
    assert 0 < report.index(text) < report.index("```mermaid")
    assert any(name.endswith("/snippet.py") for name in zipped(relu_clip))
    cured = text.replace("String())", 'String(), disabled_optimizers=["FuseReluClip"])')
    (tmp_path / "test_bug.py").write_text(text)
    (tmp_path / "test_cured.py").write_text(cured)
    argv = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest"]
    said = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "FAILED test_bug.py" in said and "1 failed, 1 passed" in said
