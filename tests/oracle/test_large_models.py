"""A large model gets no more runs than its verdict needs, and the verdict of a small one."""

import numpy as np
import pytest

import reducer
from reducer.graph.case import Case
from reducer.inputs.sets import Example
from reducer.oracle import draws, recorder
from reducer.oracle.failure import Failure, WrongOutput
from reducer.oracle.faithful import plain_onnxruntime
from reducer.oracle.find_failure import find_failure
from reducer.oracle.jitter import LARGE_ELEMENTS
from reducer.oracle.noise import EARLY_DRAWS
from reducer.oracle.nudge import FLOAT32_NUDGE
from reducer.oracle.parts import spoils
from reducer.oracle.signature import Signature
from reducer.workers.workers import Workers
from tests.graphs import chain, evaluate, make_case, parse, random_feeds, random_graph
from tests.oracle.test_rounding import last_bit_off
from tests.search.in_process import checking, healthy, simulated
from tests.test_samples import SAMPLES
from tests.verdicts.sides import said
from tests.warm_servers import SIMULATED


@pytest.fixture(autouse=True)
def all_are_large(monkeypatch):
    monkeypatch.setattr(Case, "is_large", True)
    monkeypatch.setattr(draws.Draws, "are_dear", True)
    monkeypatch.setattr(recorder, "SHORTEST_STRETCH", 1)


@pytest.fixture
def nudged(monkeypatch):
    """The size of each nudged model that is run."""
    sizes, submit = [], Workers.submit

    def counting(self, backend, case, limits, trial=None):
        if any(node.op_type == "RandomUniformLike" for node in case.model.graph.node):
            named = sum(bool(node.name) for node in case.model.graph.node)
            sizes.extend([named] * trial.runs)
        return submit(self, backend, case, limits, trial)

    monkeypatch.setattr(Workers, "submit", counting)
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


def amplifier_then_tanh():
    """Rounding flips a Floor early on, which leaves every later tensor different."""
    steps = [f"t{at + 1} = {'Tanh' if at == 90 else 'Neg'}(t{at})" for at in range(120)]
    return parse(
        f"""g (float[4] x) => (float[4] t120) <float k = {{3}}> {{
            a = Mul(x, k) t0 = Floor(a) {" ".join(steps)} }}"""
    )


ON_AN_EDGE = {"x": np.array([1, 0.4, 0.5, 2], "f") / 3}


def test_a_bug_behind_an_amplifier_is_shown_by_its_own_nodes(tmp_path, nudged):
    backend = last_bit_off("Mul_a", then=simulated(when="Tanh"))
    found = found_in(amplifier_then_tanh(), backend, ON_AN_EDGE, tmp_path)
    assert (found.status, found.case.nodes) == ("fails", 122)
    assert found.signature.part == ("Tanh_t91",)
    assert max(nudged) <= 40


@pytest.mark.slow
def test_check_names_the_wrong_node_after_a_few_draws_of_the_whole(nudged):
    backend = last_bit_off("Mul_a", then=simulated(when="Tanh"))
    found = reducer.check(amplifier_then_tanh(), backend=backend, inputs=[ON_AN_EDGE], repeat=1)
    assert (found.kind, found.first_wrong_node) == ("mismatch", "Tanh_t91")
    assert 0 < sum(size > 40 for size in nudged) <= EARLY_DRAWS


@pytest.mark.slow
def test_check_keeps_an_output_that_only_rounds_apart_from_the_wrong_one():
    model = amplifier_then_tanh()
    model.graph.output.add(name="t0", type=model.graph.output[0].type)
    backend = last_bit_off("Mul_a", then=simulated(when="Tanh"))
    found = reducer.check(model, backend=backend, inputs=[ON_AN_EDGE], repeat=1)
    assert [each.verdict for each in found.outputs] == ["differs", "rounding"]


def test_a_model_that_agrees_closely_is_never_recorded(monkeypatch):
    monkeypatch.setattr(recorder.Recorder, "evaluate", lambda *_: pytest.fail("it was recorded"))
    model = chain(101)
    found = reducer.check(model, backend=last_bit_off("n99"), inputs=[random_feeds(model)])
    assert found.status == "agrees" and found.outputs[0].max_error > 0


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_recording_in_stretches_has_the_values_of_one_run(tmp_path, monkeypatch, seed):
    case, sizes = make_case(random_graph(seed, 40), tmp_path), []
    at_once = recorder.Recorder._at_once

    def counting(self, backend, part):
        sizes.append(part.nodes)
        return at_once(self, backend, part)

    monkeypatch.setattr(recorder.Recorder, "_at_once", counting)
    with checking(healthy) as checker:
        computed = checker.with_sides(recorder=plain_onnxruntime()).recorder.record(case).computed
        checker.workers.close()
    np.testing.assert_equal(dict(computed), evaluate(case))
    assert max(sizes) < case.nodes / 4


@pytest.mark.parametrize("opset", [9, 13, 22])
def test_each_element_of_a_large_tensor_moves_by_itself(tmp_path, opset):
    model = parse("g (float[n,64] x) => (float[n,64] y) { y = Sqrt(x) }", opset)
    case = make_case(model, tmp_path, {"x": np.full((LARGE_ELEMENTS // 60, 64), 2.25, "f")})
    with checking(healthy) as checker:
        first, second = (each["y"] / 1.5 - 1 for each in checker.draws(case)(["y"], 2))
    assert 0.2 < np.abs(first).max() / FLOAT32_NUDGE < 1.1
    assert first.std(axis=0).min() > 0 and first.std(axis=1).min() > 0
    assert abs(np.corrcoef(first.flat, second.flat)[0, 1]) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "runs"), [("ort", 4), ("ort:threads=2", 12)])
def test_only_a_backend_with_threads_is_run_many_times_in_a_process(backend, runs):
    assert f"{runs} more runs, in 3 new processes" in said(reducer.check(chain(4), backend=backend))


@pytest.mark.slow
def test_an_output_that_is_never_written_is_found_in_those_few_runs():
    sample = SAMPLES / "ort-unwritten-output"
    assert not reducer.check(sample / "model.onnx", inputs=sample / "inputs.npz").agrees


@pytest.mark.parametrize("to_reduce", [False, True])
def test_a_wrong_run_that_no_other_repeats_is_not_forgotten(tmp_path, to_reduce):
    answers = iter([simulated(when="Tanh")])

    def wrong_once(model, feeds):
        return next(answers, healthy)(model, feeds)

    example = Example(make_case(chain(120, {80: "Tanh"}), tmp_path), "given")
    with checking(wrong_once, repeat=1) as checker:
        assert find_failure(checker, [example], print, to_reduce=to_reduce).status == "fails"


@pytest.mark.parametrize(("gain", "spoilt"), [(1, True), (0, False)])
def test_a_part_speaks_only_for_the_outputs_that_it_changes(tmp_path, gain, spoilt):
    model = parse(
        f"""g (float[4] x) => (float[4] y) <float k = {{{gain}}}> {{
            a = Tanh(x) b = Mul(a, k) y = Add(b, x) }}"""
    )
    case = make_case(model, tmp_path)
    failure = Failure((WrongOutput("y", "values", "", 10.0),))
    with checking(simulated(when="Tanh")) as checker:
        recording = checker.recorder.record(case)
        assert spoils(checker, recording, Signature(failure, part=("Tanh_a",))) == spoilt


@pytest.mark.slow
def test_an_output_that_does_not_count_does_not_end_the_repeats(tmp_path):
    model = parse("g (float[2] x) => (float[2] y, float[2] z) { y = Neg(x) z = Tanh(x) }")
    backend = tmp_path / "simulated.py"
    backend.write_text(SIMULATED.read_text() + "SINGLE_THREADED = True")
    found = reducer.check(model, backend=f"{backend}:when=Tanh", only_outputs=["y"])
    assert found.agrees and "4 more runs, in 3 new processes" in said(found)
