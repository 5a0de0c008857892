"""Shrinking meets a bug that the model never had, or a backend that one error leaves broken."""

import numpy as np
import pytest

import reducer
from tests import simulated_backend
from tests.graphs import chain, parse, random_feeds
from tests.search.in_process import healthy, search, simulated

EIGHT = parse(
    """g (float[4,8] x, float[4,8] u) => (float[4,8] y) {
    a = Sin(x)\n m = Mul(a, u)\n t = Tanh(m)\n s = Add(t, u)
    c = Cos(s)\n p = Softplus(c)\n q = Softsign(p)\n y = Neg(q) }"""
)


def one_element(feeds):
    return all(value.size == 1 for value in feeds.values())


def whole_numbers(feeds):
    return all((value == value.round()).all() for value in feeds.values())


def one_row(feeds):
    return all(value.ndim < 2 for value in feeds.values())


def with_trap(own, trap, springs, fault="wrong"):
    """A simulated backend with the bug `own`, and the bug `trap` on inputs where it `springs`."""

    def backend(model, feeds):
        if springs(feeds) and simulated_backend.matches(model, trap):
            return simulated(when=trap, fault=fault)(model, feeds)
        return (simulated(when=own, fault=fault) if own else healthy)(model, feeds)

    return backend


def operators(case):
    return [node.op_type for node in case.model.graph.node]


def agrees(case, backend):
    got, expected = (side(case.copy_model(), case.feeds()) for side in (backend, healthy))
    return all(np.array_equal(a, b) for a, b in zip(got, expected, strict=True))


@pytest.mark.parametrize(
    ("own", "trap", "springs", "fault"),
    [
        ("Mul>Tanh", "Tanh", one_element, "wrong"),
        ("Mul>Tanh", "Mul", one_row, "wrong"),
        ("Cos>Softplus", "Cos", whole_numbers, "nan"),
        ("Cos>Softplus", "Softplus", one_element, "error"),
        ("Cos>Softplus+Softplus>Softsign", "Softplus>Softsign", one_element, "wrong"),
    ],
)
def test_the_result_shows_the_models_own_bug_alone(tmp_path, own, trap, springs, fault):
    found = search(EIGHT, with_trap(own, trap, springs, fault), tmp_path)
    assert set(operators(found.case)) == set(own.replace("+", ">").split(">"))
    assert agrees(found.case, with_trap(None, trap, springs, fault))  # so a fix is seen
    assert all(value.size <= 2 for value in found.case.feeds().values())
    assert list(found.driver.second_bugs) == [tuple(trap.split(">"))]


def test_a_bug_that_spoils_every_output_loses_its_bystanders_and_does_not_slip(tmp_path):
    def backend(model, feeds):
        own = simulated_backend.matches(model, "Tanh>Add")
        trap = simulated_backend.matches(model, "Add") and one_element(feeds)
        return [each + np.float32(own or trap) for each in healthy(model, feeds)]

    assert operators(search(EIGHT, backend, tmp_path).case) == ["Tanh", "Add"]


def test_a_case_with_two_outputs_does_not_slip(tmp_path):
    model = parse("g (float[4] x, float[4] u) => (float[4] a, float[4] b) {a = Sin(x) b = Cos(u)}")
    found = search(model, with_trap("Sin+Cos", "Cos", one_element), tmp_path)
    assert operators(found.case) == ["Sin", "Cos"]
    assert agrees(found.case, with_trap(None, "Cos", one_element))


def test_a_bypass_to_a_scalar_does_not_slip(tmp_path):
    model = parse("g (float[4] x, float k) => (float[4] y) { m = Mul(x, k)\n y = Tanh(m) }")
    found = search(model, with_trap("Mul>Tanh", "Tanh", one_element), tmp_path)
    assert operators(found.case) == ["Mul", "Tanh"]


def test_a_node_that_only_carried_a_tensor_to_two_readers_is_still_bypassed(tmp_path):
    def backend(model, feeds):  # its optimizer sees through the Identity
        same = {n.output[0]: n.input[0] for n in model.graph.node if n.op_type == "Identity"}
        adds = [n for n in model.graph.node if n.op_type == "Add"]
        twice = any(len({same.get(name, name) for name in n.input}) == 1 for n in adds)
        return (simulated(when="Add") if twice else healthy)(model, feeds)

    model = parse("g (float[4] x) => (float[4] y) { i = Identity(x)\n y = Add(x, i) }")
    found = search(model, backend, tmp_path)
    assert (operators(found.case), found.driver.second_bugs) == (["Add"], {})


def test_a_size_that_the_backend_folds_may_still_become_a_constant(tmp_path):
    def backend(model, feeds):
        known = {each.name for each in model.graph.initializer}
        known |= {n.output[0] for n in model.graph.node if n.op_type in ("Size", "Constant")}
        folds = any(n.op_type == "Cast" and n.input[0] in known for n in model.graph.node)
        return (simulated(when="Cast") if folds else healthy)(model, feeds)

    model = parse("g (float[4] x) => (float y) { n = Size(x)\n y = Cast<to = 1>(n) }")
    found = search(model, backend, tmp_path)
    assert (operators(found.case), found.driver.second_bugs) == (["Cast"], {})


def test_the_second_bug_is_listed(tmp_path):
    backend = with_trap("Mul>Tanh", "Tanh", one_element)
    record = reducer.reduce(
        EIGHT, backend=backend, inputs=random_feeds(EIGHT), output=tmp_path / "result"
    ).record
    assert [node["op_type"] for node in record["nodes"]] == ["Mul", "Tanh"]
    assert any("t: 1 of 1 elements" in each["summary"] for each in record["other_failures"])
    assert any("second bug" in note and "Tanh alone" in note for note in record["notes"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "when", "afterwards", "names"),
    [
        (EIGHT, "Softplus>Softsign", "error", ["Softplus_p", "Softsign_q"]),
        (chain(30), "n11", "crash", ["n11"]),
    ],
    ids=["raises", "dies"],
)
def test_a_process_that_one_error_breaks_is_replaced(tmp_path, model, when, afterwards, names):
    backend = f"{simulated_backend.__file__}:when={when},fault=error,sticky={afterwards}"
    result = reducer.reduce(
        model, backend=backend, inputs=random_feeds(model), output=tmp_path / "r", passes=["delete"]
    )
    assert result.kind == "error"
    assert [node["name"] for node in result.record["nodes"]] == names


def test_names_that_the_backend_makes_up_do_not_stop_the_search(tmp_path):
    def backend(model, feeds):
        if simulated_backend.matches(model, "n20>n21"):
            nodes = model.graph.node
            name = "n21" if len(nodes) > 30 else "_".join(["block", *(n.op_type for n in nodes)])
            raise RuntimeError(f"cannot schedule {name} into {nodes[0].output[0]}_reordered")
        return healthy(model, feeds)

    found = search(chain(40), backend, tmp_path)
    assert (found.names, found.driver.other_failures) == (["n20", "n21"], {})
