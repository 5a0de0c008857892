"""The ways in which a transform fails are told apart, from each other and from the backend's."""

import pytest

from tests.graphs import parse
from tests.search.in_process import simulated
from tests.transforms.pipelines import examined, tool


@pytest.mark.parametrize(
    ("fault", "outcome", "said"),
    [
        ("differs", "differs", ""),
        ("invalid", "invalid", "'t2' is not a graph input"),
        ("loses", "invalid", "it lacks the model's output 't5'"),
        ("throws", "threw", "AttributeError in _fuse: 'NoneType' object has no attribute"),
    ],
)
def test_the_guilty_stage_is_named_with_what_it_did(tmp_path, fault, outcome, said):
    with examined(tmp_path, [tool("none"), tool(fault), tool("none")]) as (_, blame):
        assert (blame.transform, blame.outcome) == (1, outcome)
        assert said in blame.detail
        assert str(blame).startswith(f"{fault}() (stage 2 of 3) ")


def test_the_exceptions_around_the_root_are_shown_below_it(tmp_path):
    with examined(tmp_path, [tool("throws")]) as (found, _):
        lines = found.signature.failure.fault.message.splitlines()
    assert lines[-1] == "raised again as RuntimeError: a pass failed"
    assert "return bound.dtype" in lines[-2]


def test_a_stage_that_chokes_on_invalid_input_is_not_the_guilty_one(tmp_path):
    def strict(model):
        made = {"x", *(name for node in model.graph.node for name in node.output)}
        assert all(made.issuperset(node.input) for node in model.graph.node)
        return model

    with examined(tmp_path, [tool("invalid"), strict]) as (found, blame):
        assert found.signature.failure.fault.tool == "strict()"
        assert (blame.transform, blame.outcome) == (0, "invalid")


def test_a_sound_transform_is_not_blamed_for_the_backend(tmp_path):
    with examined(tmp_path, [tool("none")], backend=simulated(when="Tanh")) as (found, blame):
        assert found.status == "fails"
        assert (blame.transform, blame.outcome) == (None, "backend")


def test_a_dropped_input_and_reordered_outputs_are_no_fault(tmp_path):
    model = parse("g (float[2] x, float[2] u) => (float[2] a, float[2] b) {a = Neg(x) b = Abs(x)}")
    with examined(tmp_path, [tool("none")], model) as (found, _):
        made = found.checker.transformed(found.case)
        assert (list(made.inputs), made.output_names) == (["x"], ("b", "a"))
        assert found.status == "agrees"


def test_a_weight_that_becomes_an_input_is_invalid(tmp_path):
    def lifts(model):
        model.graph.input.add(name=model.graph.initializer.pop().name)
        return model

    model = parse("g (float[1] x) => (float[1] y) <float[1] w = {2}> {y = Mul(x, w)}")
    with examined(tmp_path, [lifts], model) as (_, blame):
        assert (blame.outcome, blame.detail) == ("invalid", "it needs a new input 'w'")
