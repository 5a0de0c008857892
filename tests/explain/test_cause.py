import sys

import numpy as np
import onnx
import pytest

from reducer.explain import cause as cause_module
from reducer.explain.cause import explain
from reducer.explain.experiments import FEW_RUNS, OWN_FAULT
from reducer.explain.switches import Original
from reducer.graph.cut import cut
from reducer.oracle.signature import Signature
from reducer.workers.in_process import Function
from reducer.workers.runner import Traits
from tests.explain.simulated import SIMULATED, bench, cause_of, misreading, planted, rewriting
from tests.graphs import chain, parse, random_feeds

ROW = parse("g (float[3] x) => (float[3] y) {a = Relu(x) b = Sin(a) y = Neg(b)}")
PAIR = parse("g (float[3] x) => (float[3] y) {a = Relu(x) y = Sin(a)}")
X = {"x": np.array([1, -2, 3], "f")}
BUFFERS = parse(
    """g (float[1] x, float[1] w) => (float[1] y) {
        s = Sub(x, w) u = Abs(w) t = Add(s, u) v = Sin(t) y = Mul(s, v)}"""
)


def scalars(**values):
    return {name: np.array([value], "f") for name, value in values.items()}


def outcome(cause, claim):
    return next(each.outcome for each in cause.experiments if each.claim == claim)


def test_a_wrong_kernel_is_wrong_alone():
    cause, _ = cause_of(ROW, X, backend=planted(when="Sin"))
    assert (cause.first_wrong_node, cause.first_wrong_tensor) == ("Sin_b", "b")
    assert cause.wrong_alone is True
    assert cause.bystanders == ("Relu_a", "Neg_y")
    assert cause.summary == "Sin_b gives wrong values on its own."
    assert (cause.passes, cause.workaround, cause.stale_read) == ((), None, None)
    assert outcome(cause, "passes") == "not found: the backend declares no switches"
    assert cause.good.edit == "Sin_b is replaced by an Identity of a"


def test_a_fusion_needs_company_and_its_switch_is_named():
    cause, _ = cause_of(PAIR, X, backend=f"{SIMULATED}:when=Relu>Sin,shy=1,switches=1")
    assert (cause.first_wrong_node, cause.wrong_alone, cause.bystanders) == ("Sin_y", False, ())
    assert (cause.passes, cause.on_original) == (("first",), "cured")
    assert cause.summary.endswith("together with Relu; turning off first cures it.")
    assert cause.good.edit == "a is made an output as well"
    assert cause.good.same_inputs and cause.good.case.output_names == ("y", "a")


@pytest.mark.parametrize(
    ("second", "passes", "fares"),
    [
        ("when2=Neg", ("first",), "another failure"),
        ("when2=Neg+Sin", ("first", "second"), "cured"),  # in the original, a second pass redoes it
    ],
)
def test_the_cure_is_confirmed_on_the_original(second, passes, fares):
    backend = f"{SIMULATED}:when=Sin,{second},switches=1"
    with bench(ROW, {"x": X["x"]}, backend=backend + ",fault2=nan") as (checker, found):
        small = cut(checker.recorder.record(found.case), ["Sin_b"])
        signature = Signature(checker.check(small).failure)
        original = Original(found.case, found.signature, small.node_names)
        cause = explain(checker, checker.recorder.record(small), signature, original)
    assert (cause.passes, cause.on_original) == (passes, fares)
    assert cause.passes_for_original == passes[1:]
    assert ("has another failure too" in cause.summary) == (fares == "another failure")


def test_fresh_inputs_decide_between_substitutions_that_tie():
    # Here t = u = 1, so that either would explain the wrong value.
    cause, _ = cause_of(BUFFERS, scalars(x=1, w=1), backend=misreading("Mul_y", 0, "t"))
    assert str(cause.stale_read) == "Mul_y read t where it should read s"
    assert cause.summary == "Mul_y read t where it should read s: a reused buffer."
    assert "cannot be told" not in outcome(cause, "stale_read")


def test_a_wrong_value_that_only_looks_like_another_tensor_is_no_stale_read():
    model = parse("g (float[1] x, float[1] w) => (float[1] y) {t = Abs(w) y = Add(x, t)}")
    backend = planted(when="Abs>Add")  # gives 0 + 1 + 1, as would t + t
    cause, _ = cause_of(model, scalars(x=0, w=1), backend=backend)
    assert cause.stale_read is None
    assert "by chance" in outcome(cause, "stale_read")


def test_an_ignored_operand_is_no_stale_read():
    def keep_two_operands(graph):
        for node in graph.node:
            del node.input[2:]

    model = parse(
        """g (float[4] x, float[4] w) => (float[4] y) {
            a = Sin(x) b = Cos(x) c = Abs(w) y = Max(a, b, c)}"""
    )
    feeds = {"x": np.zeros(4, "f"), "w": np.full(4, 2, "f")}
    cause, _ = cause_of(model, feeds, backend=rewriting(keep_two_operands))
    assert (cause.stale_read, cause.wrong_alone) == (None, True)
    assert cause.good.edit == "Max_y loses its operand c"


def test_a_neighbour_that_needs_other_inputs_brings_them():
    def wrong_on_one_element(model, feeds):
        return planted(**{"when": "Sin"} if feeds["x"].size == 1 else {})(model, feeds)

    model = parse("g (float[1] x) => (float[1] y) {y = Sin(x)}")
    cause, _ = cause_of(model, scalars(x=1), backend=wrong_on_one_element)
    assert cause.good.edit == "axis 0 of x of size 1 grows to 2"
    assert not cause.good.same_inputs and cause.good.case.feeds()["x"].shape == (2,)


def test_no_node_is_blamed_for_an_input_that_comes_back_wrong():
    model = parse("g (float[3] x) => (float[3] x, float[3] y) {y = Neg(x)}")
    cause, _ = cause_of(model, X, backend=lambda _, feeds: [feeds["x"] + 1, -feeds["x"]])
    assert cause.first_wrong_node is None and "was not found" in cause.summary


def test_an_error_is_laid_at_the_node_that_it_blames():
    cause, _ = cause_of(PAIR, X, backend=planted(when="Relu>Sin", fault="error"))
    assert (cause.first_wrong_node, cause.first_wrong_tensor) == ("Sin_y", None)
    assert cause.wrong_alone is False
    assert cause.summary.startswith("Given Relu and Sin, the backend raises an error: cannot lower")


@pytest.mark.slow
def test_a_hang_is_provoked_only_a_few_times():
    backend = f"{SIMULATED}:when=Sin,fault=hang"
    model = parse("g (float[3] x) => (float[3] y) {y = Sin(x)}")
    cause, runs = cause_of(model, X, backend=backend, timeout=0.5)
    assert cause.summary == "Given Sin_y, the backend never finishes."
    assert runs <= FEW_RUNS


def test_a_stopped_search_gets_only_a_few_more_runs():
    model = chain(300, {150: "Tanh"})
    backend = planted(when="Asinh>Tanh", shy="1")
    cause, runs = cause_of(model, random_feeds(model), backend=backend, brief=True)
    assert runs <= 2 * FEW_RUNS
    assert cause.good is None and outcome(cause, "good").startswith("not found")


def test_a_person_is_asked_nothing():
    questions = []

    def ask(*about):
        questions.append(about)
        return True

    with bench(PAIR, X, ask=ask) as (checker, found):
        questions.clear()
        cause = explain(checker, checker.recorder.record(found.case), found.signature)
    assert not questions
    assert cause.summary == "A model of Relu and Sin fails when run by hand."
    assert not any(each.found for each in cause.experiments)


@pytest.mark.slow
def test_a_check_command_judges_the_neighbour(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check = "import sys; sys.exit(b'\\x03Sin' in open(sys.argv[1], 'rb').read())"
    model = parse("g (float[3] x) => (float[3] y) {a = Relu(x) y = Sin(a)}")
    cause, _ = cause_of(model, X, check_command=[sys.executable, "-S", "-c", check, "{model}"])
    assert cause.good.edit == "Sin_y is replaced by an Identity of a"


def test_an_experiment_that_breaks_is_not_found(monkeypatch):
    monkeypatch.setattr(cause_module, "find_neighbour", lambda *_: 1 / 0)
    with bench(PAIR, X, backend=planted(when="Sin")) as (checker, found):
        cause = explain(checker, checker.recorder.record(found.case), found.signature)
        assert checker.budget.max_checks is None
    assert cause.first_wrong_node == "Sin_y" and cause.good is None
    assert outcome(cause, "good").startswith(f"not found: {OWN_FAULT}")


@pytest.mark.parametrize("order_sensitive", [True, False])
def test_two_reads_that_go_wrong_at_once_are_both_named(monkeypatch, order_sensitive):
    def both(graph):
        readers = {node.name: node for node in graph.node}
        if {"Add_t", "Mul_p", "Sub_y"} <= readers.keys():
            readers["Mul_p"].input[0] = readers["Sub_y"].input[1] = "t"

    model = parse(
        """g (float[1] x, float[1] w) => (float[1] y) {
            s = Sub(x, w) t = Add(s, x) v = Sin(t) p = Mul(s, v) y = Sub(p, s)}"""
    )
    monkeypatch.setattr(Function, "traits", Traits(order_sensitive=order_sensitive))
    cause, _ = cause_of(model, scalars(x=1, w=3), backend=rewriting(both))
    if order_sensitive:
        assert cause.summary == (
            "Mul_p read t where it should read s, and Sub_y read t where it should read s: a "
            "reused buffer."
        )
    else:
        assert cause.stale_read is None


@pytest.mark.parametrize(("fixed_in", "opset"), [(13, 13), (99, None)])
def test_an_opset_that_cures_it_is_named(fixed_in, opset):
    def simulated(model, feeds):
        old = model.opset_import[0].version < fixed_in
        return planted(**{"when": "Unsqueeze"} if old else {})(model, feeds)

    model = onnx.parser.parse_model(
        """<ir_version: 7, opset_import: ["": 11]>
        g (float[3] x) => (float[1,3] y) {y = Unsqueeze<axes = [0]>(x)}"""
    )
    cause, _ = cause_of(model, X, backend=simulated)
    assert cause.opset == opset
    assert cause.summary.endswith("; converting the case to opset 13 cures it.") == bool(opset)
