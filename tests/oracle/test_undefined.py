"""What a model leaves open is no failure, and hides none."""

import itertools

import numpy as np
import pytest

from reducer.errors import InputError
from reducer.graph import walk
from reducer.inputs.sets import Example
from reducer.oracle.find_failure import find_failure
from reducer.oracle.within import wrong_within
from tests.graphs import assert_valid, make_case
from tests.oracle.test_hazards import FUNCTIONS, model_with
from tests.search.in_process import checking, diagnose, healthy, search

X = {"x": np.linspace(0.1, 0.9, 12, dtype="f").reshape(3, 4), "c": np.array(True), "n": np.array(3)}
TRAINING = "r = Constant<value = float {0.5}>() yes = Constant<value = bool {1}>()"


def case_of(body, folder, functions=(), feeds=X, output="float"):
    model = model_with(body, feeds, functions)
    model.graph.output[0].type.tensor_type.elem_type = {"float": 1, "uint8": 2, "int64": 7}[output]
    return make_case(model, folder, feeds)


def other_runtime(swap=None, when=lambda model: True):
    """SIMULATED: draws other random numbers each time, and computes one operator as another."""
    seeds = itertools.count(100)

    def backend(model, feeds):
        for node in walk.all_nodes(model):
            if node.op_type.startswith(("Random", "Bernoulli", "Multinomial", "Dropout")):
                kept = [each for each in node.attribute if each.name != "seed"]
                del node.attribute[:]
                node.attribute.extend(kept)
                seed = {"type": 2, "i": next(seeds)} if node.op_type == "Dropout" else {}
                node.attribute.add(name="seed", **seed or {"type": 1, "f": next(seeds)})
            if swap and node.op_type == swap[0] and when(model):
                node.op_type = swap[1]
        return healthy(model, feeds)

    return backend


def in_branch(nodes):
    return f"""y = If(c) <then_branch = t () => (float[?,?] p) {{ {nodes} }},
        else_branch = e () => (float[?,?] q) {{ q = RandomNormalLike(x) }}>"""


def in_loop(nodes, condition="on = Identity(go)", trips="n"):
    return f"""y = Loop({trips}, c, x) <body = b (int64 i, bool go, float[?,?] s) =>
        (bool on, float[?,?] p) {{ {nodes} {condition} }}>"""


DRAWING = {
    "uniform": in_branch("h = Tanh(x) u = RandomUniformLike(h) p = Add(h, u)"),
    "dropout": in_branch(f"h = Tanh(x) {TRAINING} p, mask = Dropout(h, r, yes)"),
    "bernoulli": in_branch("h = Tanh(x) p = Bernoulli(h)"),
    "multinomial": in_branch(
        "h = Tanh(x) m = Multinomial<sample_size = 40>(h) p = Cast<to = 1>(m)"
    ),
    "each trip": in_loop("h = Tanh(s) u = RandomNormal<shape = [3, 4]>() p = Add(h, u)"),
    "growing": in_loop("h = Tanh(s) u = RandomNormalLike(h) p = Concat<axis = 0>(h, u)"),
    "until a draw ends it": in_loop(
        "p = Tanh(s) u = RandomUniform<shape = [1]>() k = Constant<value = float {0.5}>()",
        "v = Squeeze(u) on = Less(v, k)",
        trips="",
    ),
    "two calls": "a = local.Noisy(x) y = local.Noisy(a)",
    "a call in a loop": in_loop("p = local.Noisy(s)"),
    "a draw that chooses the branch": "u = RandomUniform<shape = [1]>() b = Less(u, u) "
    """y = If(b) <then_branch = t () => (float[?,?] p) { p = Identity(x) }, else_branch = e () =>
    (float[?,?] q) { h = Tanh(x) v = RandomNormalLike(h) q = Add(h, v) }>""",
}
NOISY = [f"Noisy (a) => (b) {{ h = Tanh(a) {TRAINING} b = Dropout(h, r, yes) }}"]


@pytest.mark.parametrize("name", DRAWING)
def test_only_the_draws_are_frozen(tmp_path, name):
    case = case_of(DRAWING[name], tmp_path, NOISY)
    with checking(other_runtime()) as checker:
        right = diagnose(checker, case)
    with checking(other_runtime(("Tanh", "Neg"))) as checker:
        wrong = diagnose(checker, case)
    assert (right.status, wrong.status) == ("agrees", "fails")
    assert "random numbers" in right.notes[0] and right.case.digest == wrong.case.digest


def test_a_bug_beside_a_draw_is_reduced_to_its_node(tmp_path):
    found = search(
        case_of(DRAWING["each trip"], tmp_path), other_runtime(("Tanh", "Neg")), tmp_path
    )
    assert found.names == ["Tanh_h"]


def test_dropout_that_does_not_train_is_left_alone(tmp_path):
    case = case_of(in_branch("no = Not(c) p = Dropout(x, , no)"), tmp_path)
    with checking(other_runtime()) as checker:
        found = diagnose(checker, case)
    assert found.case is case and not found.notes


def unsorted_runtime(largest):
    """SIMULATED: an unsorted TopK gives its results backwards, and may pick the wrong end."""

    def backend(model, feeds):
        for graph in list(walk.all_graphs(model))[::-1]:
            for at, node in reversed(list(enumerate(graph.node))):
                if any(each.name == "sorted" and not each.i for each in node.attribute):
                    node.attribute.add(name="largest", type=2, i=largest)
                    raw = [f"{name}_raw" for name in node.output]
                    text = "back = Constant<value = int64[2] {1, 0}>() " + " ".join(
                        f"{name} = Gather<axis = 1>({each}, back)"
                        for name, each in zip(node.output, raw, strict=True)
                    )
                    node.output[:] = raw
                    for added in reversed(model_with(text, {}).graph.node):
                        added.name = ""
                        graph.node.insert(at + 1, added)
        return healthy(model, feeds)

    return backend


TOP = "k = Constant<value = int64[1] {2}>() h = Tanh(x) v, i = TopK<sorted = 0>(h, k) "


@pytest.mark.parametrize("body", [TOP + "y = Exp(v)", in_branch(TOP + "p = Exp(v)")])
def test_an_unsorted_top_k_may_give_any_order_but_not_other_elements(tmp_path, body):
    case = case_of(body, tmp_path)
    with checking(unsorted_runtime(largest=1)) as checker:
        assert checker.check(case).failure
        assert diagnose(checker, case).status == "agrees"
    found = search(case, unsorted_runtime(largest=0), tmp_path, skip=["shapes", "axes", "values"])
    assert "TopK_v" in found.names
    with checking(unsorted_runtime(largest=1)) as checker:  # a right backend passes the result
        assert not checker.check(found.case).failure


def saturating(swap=None):
    """SIMULATED: differs from the reference wherever a Cast to uint8 is out of range."""

    def backend(model, feeds):
        for owner in (*walk.all_graphs(model), *model.functions):
            for at, node in reversed(list(enumerate(owner.node))):
                if node.op_type == "Cast":
                    source, node.input[0] = node.input[0], f"{node.output[0]}_clipped"
                    owner.node.insert(at, type(node)(op_type="Relu", input=[source]))
                    owner.node[at].output.append(f"{node.output[0]}_clipped")
        return other_runtime(swap)(model, feeds)

    return backend


def generated(backend, *cases):
    with checking(backend) as checker:
        return find_failure(checker, [Example(case, "", True) for case in cases], print)


NEGATIVE = {**X, "x": -9 * X["x"]}
CASTING = {
    "graph": "h = Floor(x) y = Cast<to = 2>(h)",
    "function": "h = Floor(x) y = local.Outer(h)",
    "branch": """y = If(c) <then_branch = t () => (uint8[3,4] p)
        { h = Floor(x) p = Cast<to = 2>(h) },
        else_branch = e () => (uint8[3,4] q) { q = Cast<to = 2>(x) }>""",
}


@pytest.mark.parametrize("name", CASTING)
def test_generated_inputs_that_are_all_undefined_make_no_report_and_hide_no_bug(tmp_path, name):
    case = case_of(CASTING[name], tmp_path, FUNCTIONS, NEGATIVE, "uint8")
    with checking(saturating()) as checker:
        assert checker.check(case).failure
    right, wrong = generated(saturating(), case), generated(saturating(("Floor", "Ceil")), case)
    assert right.status == "agrees" and "undefined" in right.notes[0]
    assert wrong.status == "fails"
    assert_valid(wrong.case)
    assert "Cast" not in {node.op_type for node in walk.all_nodes(wrong.case.model)}


def test_a_set_that_is_defined_throughout_is_the_one_shown(tmp_path):
    cases = [case_of(CASTING["graph"], tmp_path, (), each, "uint8") for each in (NEGATIVE, X)]
    found = generated(saturating(), *cases)
    assert found.case is cases[1] and not found.notes


def test_where_nothing_can_be_judged_that_is_said(tmp_path):
    case = case_of("y = Cast<to = 2>(x)", tmp_path, (), NEGATIVE, "uint8")
    with pytest.raises(InputError, match=r"Cast_y to a cast .* undefined.*--range"):
        generated(saturating(), case)


def is_wrapped(model):
    return bool(model.functions) or any(map(walk.bodies, model.graph.node))


STEPS = "a = Sin({}) h = Tanh(a) p = Cos(h)"
WRAPPED = {
    "branch": in_branch(STEPS.format("x")),
    "loop": in_loop(STEPS.format("s")),
    "function": "y = local.Steps(x)",
    "nested": in_loop("p = local.Steps(s)"),
}


@pytest.mark.parametrize("only_inside", [False, True])
@pytest.mark.parametrize("name", WRAPPED)
def test_the_wrong_node_inside_a_wrapper_is_named(tmp_path, name, only_inside):
    steps = [f"Steps (z) => (p) {{ {STEPS.format('z')} }}"] * ("Steps" in WRAPPED[name])
    case = case_of(WRAPPED[name], tmp_path, steps)
    backend = other_runtime(("Tanh", "Neg"), is_wrapped if only_inside else bool)
    with checking(backend) as checker:
        signature, wrapper = diagnose(checker, case).signature, case.model.graph.node[0].name
        assert wrong_within(checker, checker.recorder.record(case), signature, wrapper) == "Tanh_h"


def test_a_loop_that_miscounts_is_not_blamed_on_its_body(tmp_path):
    def one_trip_short(model, feeds):
        return healthy(model, {**feeds, "n": np.array(2)} if "n" in feeds else feeds)

    case = case_of(WRAPPED["loop"], tmp_path)
    with checking(one_trip_short) as checker:
        signature = diagnose(checker, case).signature
        assert wrong_within(checker, checker.recorder.record(case), signature, "Loop_y") is None
