"""How small the result is, and how many checks it takes, on faults planted in a simulation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

from reducer.graph import walk
from reducer.oracle.verdict import Answer
from reducer.search.events import Tried
from reducer.search.passes.rewire import drop_operands
from tests.graphs import assert_valid, chain, make_case, make_model, parse, random_graph, scene_of
from tests.search.in_process import healthy, search, simulated
from tests.wrappers import steps, wrapped


def checks_to_reach_its_size(found):
    return next(step.checks for step in found.driver.state.steps if step.nodes == found.case.nodes)


@pytest.mark.parametrize("position", [0, 137, 299])
def test_one_node(tmp_path, position):
    found = search(chain(300), simulated(when=f"n{position}"), tmp_path)
    assert found.names == [f"n{position}"]
    assert checks_to_reach_its_size(found) <= 15
    assert found.budget.checks <= 40
    assert found.budget.nodes_checked <= 3 * 300


def test_a_pattern(tmp_path):
    found = search(chain(300), simulated(when="n100>n101+n101>n102"), tmp_path)
    assert found.names == ["n100", "n101", "n102"]
    assert checks_to_reach_its_size(found) <= 15
    assert found.budget.nodes_checked <= 3 * 300


@pytest.mark.parametrize("block", [3, 40, 97])
def test_skip_connections_and_shape_arithmetic_do_not_widen_the_focus(tmp_path, block):
    lines = [
        f"s{n} = Shape(x{n})\n r{n} = Reshape(x{n}, s{n})\n a{n} = Sin(r{n})\n"
        f"b{n} = Sub(a{n}, a{n})\n x{n + 1} = Add(x{n}, b{n})"
        for n in range(100)
    ]
    model = parse(f"g (float[2] x0) => (float[2] x100) {{ {' '.join(lines)} }}")
    found = search(model, simulated(when=f"Sin_a{block}>Sub_b{block}"), tmp_path, only=["grow"])
    assert found.names == [f"Sin_a{block}", f"Sub_b{block}"]
    assert len(found.driver.state.steps) == 1
    assert found.budget.nodes_checked <= 2.5 * 500


def test_a_shared_constant_is_no_suspect(tmp_path):
    text = """g (float[2] x) => (float[2] y) { k = Constant<value = float {2}>()
        a = Add(x, k)\n b = Sin(a)\n y = Mul(b, k) }"""
    found = search(parse(text), simulated(when="Mul"), tmp_path, only=["grow"])
    suspects = found.driver.history[0].signature.suspects
    assert "Mul_y" in suspects and not any("Constant" in name for name in suspects)


def test_node_passes_are_swept_again_only_once_the_data_is_final(tmp_path):
    found = search(chain(60), simulated(when="n30>n31+n31>n32"), tmp_path)
    tried = [each for each in found.events if isinstance(each, Tried)]
    gains = [at for at, each in enumerate(tried) if each.adopted and each.pass_name != "grow"]
    assert len({tried[at].pass_name for at in gains}) > 2
    assert "delete" not in {each.pass_name for each in tried[gains[0] : gains[-1]]}
    assert "delete" in {each.pass_name for each in tried[gains[-1] :]}


@pytest.mark.slow
def test_two_far_apart_nodes(tmp_path):
    found = search(chain(300), simulated(when="n20+n280"), tmp_path)
    assert found.names == ["n20", "n280"]
    assert checks_to_reach_its_size(found) <= 75
    assert found.budget.nodes_checked <= 12 * 300


@pytest.mark.slow
def test_a_culprit_that_is_no_ancestor_of_the_wrong_output(tmp_path):
    model = chain(200)
    model.graph.node.append(helper.make_node("Cos", ["t5"], ["aside"], "bystander"))
    model.graph.output.add().CopyFrom(model.graph.output[0])
    model.graph.output[1].name = "aside"
    found = search(model, simulated(when="bystander+n150"), tmp_path)
    assert found.names == ["bystander", "n150"]
    assert checks_to_reach_its_size(found) <= 75


def test_a_right_node_after_the_wrong_one_can_be_needed(tmp_path):
    found = search(chain(200), simulated(when="n90>n91", at="n90"), tmp_path)
    assert found.names == ["n90", "n91"]


@pytest.mark.slow
def test_a_bug_that_vanishes_when_looked_at(tmp_path):
    pattern = "+".join(f"n{at}>n{at + 1}" for at in range(100, 120))  # every look hits it
    found = search(chain(300), simulated(when=pattern, shy="1"), tmp_path)
    assert found.driver.state.focus == ()
    assert found.names == [f"n{at}" for at in range(100, 121)]
    assert checks_to_reach_its_size(found) <= 75


@pytest.mark.slow
def test_checks_grow_with_the_logarithm_of_the_size(tmp_path):
    checks = [
        search(chain(size), simulated(when=f"n{size // 3}", fault="error"), tmp_path).budget.checks
        for size in (100, 1600)
    ]
    assert checks[1] <= checks[0] + 4 * 4


@pytest.mark.slow
def test_a_chain_between_two_culprits_is_bypassed_in_bulk(tmp_path):
    def needs_a_path(model, feeds):
        reached = {"t10"} if any(node.name == "n10" for node in model.graph.node) else set()
        for node in model.graph.node:
            if reached & set(node.input):
                reached.update(node.output)
        return (simulated(when="n190") if "t190" in reached else healthy)(model, feeds)

    found = search(chain(200), needs_a_path, tmp_path)
    assert found.names == ["n10", "n190"]
    assert checks_to_reach_its_size(found) <= 200


def test_nodes_that_can_only_go_in_pairs(tmp_path):
    def needs_an_even_path(model, feeds):
        operators = [node.op_type for node in model.graph.node]
        whole = len(model.graph.input) == 1 and operators.count("Neg") % 2 == 0
        return (simulated(when="Sin+Cos") if whole else healthy)(model, feeds)

    model = chain(4, dict(enumerate(["Neg", "Sin", "Cos", "Neg"])))
    assert search(model, needs_an_even_path, tmp_path, only=["delete", "bypass"]).case.nodes == 4
    assert search(model, needs_an_even_path, tmp_path, only=["pairs"]).names == ["n1", "n2"]


def test_nodes_that_undo_each_other_go_as_a_pair(tmp_path):
    def needs_both_or_neither(model, feeds):
        operators = {node.op_type for node in model.graph.node}
        balanced = len(model.graph.input) == 1 and ("Exp" in operators) == ("Log" in operators)
        return (simulated(when="Sin+Cos") if balanced else healthy)(model, feeds)

    model = chain(4, dict(enumerate(["Sin", "Exp", "Log", "Cos"])))
    assert search(model, needs_both_or_neither, tmp_path, only=["pairs"]).names == ["n0", "n3"]


def test_a_node_that_can_only_go_if_the_outputs_change_places(tmp_path):
    def scheduled(model, feeds):
        order = [info.name for info in model.graph.output]
        shows = order == ["a", "b", "c"] or order == ["b", "a"]
        return (simulated(when="Sin") if shows else healthy)(model, feeds)

    text = """g (float[2] x) => (float[2] a, float[2] b, float[2] c) {
        a = Sin(x)\n b = Cos(x)\n c = Tanh(x) }"""
    assert search(parse(text), scheduled, tmp_path).case.output_names == ("b", "a")


def test_variadic_and_optional_operands_are_dropped_and_inputs_merged(tmp_path):
    text = """g (float[2] a, float[2] b, float[2] c, float low) => (float[2] y) {
        s = Sum(a, b, c)\n y = Clip(s, low) }"""
    feeds = {**dict.fromkeys("abc", np.ones(2, "f")), "low": np.array(0, "f")}
    found = search(parse(text), simulated(when="Sum>Clip"), tmp_path, feeds)
    assert [len(node.input) for node in found.case.model.graph.node] == [1, 1]
    assert len(found.case.inputs) == 1


def test_a_loop_keeps_the_trip_count_that_ends_it(tmp_path):
    text = """g (float[1] x) => (float[1] y) <int64 n = {3}, bool t = {1}> {
        y = Loop(n, t, x) <body = b (int64 i, bool c, float[1] v) => (bool d, float[1] w) {
            d = Identity(c)\n w = Neg(v) }> }"""
    scene = scene_of(make_case(parse(text), tmp_path))
    proposal = drop_operands(scene, ())
    assert proposal.edit.summary == "drop the operand n of Loop_y"
    assert proposal.edit.build() is None


def test_pinned_nodes_stay(tmp_path):
    found = search(chain(60), simulated(when="n40"), tmp_path, pinned=["n7"])
    assert found.names == ["n40", "n7"]


def test_only_the_named_output_is_judged(tmp_path):
    nodes = [
        helper.make_node("Neg", ["x"], ["trunk"], "trunk"),
        helper.make_node("Sin", ["trunk"], ["a"], "first"),
        helper.make_node("Cos", ["trunk"], ["b"], "second"),
    ]
    both = simulated(when="first", when2="second")
    for output, culprit in (("a", "first"), ("b", "second")):
        model = make_model(nodes, ["x"], ["a", "b"])
        assert search(model, both, tmp_path, only_outputs=[output]).names == [culprit]


@pytest.mark.parametrize("refusal", [NotImplementedError, RuntimeError])
@pytest.mark.parametrize("pass_name", ["grow", "delete"])
def test_a_refusal_of_symbolic_sizes_is_met_with_the_other_cut(tmp_path, refusal, pass_name):
    def static_inside(model, feeds):
        for info in model.graph.input:
            if info.name != "x" and info.type.tensor_type.shape.dim[0].dim_param:
                raise refusal("no dynamic shapes here")
        return simulated(when="Cos")(model, feeds)

    model = parse("g (float[N,2] x) => (float[N,2] y) { a = Sin(x)\n y = Cos(a) }")
    assert search(model, static_inside, tmp_path, only=[pass_name]).names == ["Cos_y"]


@pytest.mark.slow
@settings(max_examples=12)
@given(seed=st.integers(0, 10_000), data=st.data())
def test_searches_end_at_a_valid_fixed_point_by_ever_smaller_steps(tmp_path_factory, seed, data):
    folder, model = tmp_path_factory.mktemp("store"), random_graph(seed, 25)
    names = [node.name for node in model.graph.node if not walk.is_constant(node)]
    culprits = data.draw(st.sets(st.sampled_from(names), min_size=1, max_size=3))
    backend = simulated(when="+".join(sorted(culprits)), fault="error")
    found = search(model, backend, folder)
    assert set(found.names) == culprits
    for event in found.events:
        if isinstance(event, Tried):
            assert "checker" not in event.verdict.reason
            assert event.adopted == (event.verdict.answer is Answer.REPRODUCES)
            if event.adopted:
                assert_valid(event.best)
                assert event.best.smaller_than(event.before)
    assert search(found.case, backend, folder).case.digest == found.case.digest


@pytest.mark.parametrize("kind", ["If", "Loop", "Scan", "function"])
def test_a_fault_inside_a_50_node_body_ends_at_that_node_alone(tmp_path, kind):
    model = wrapped(kind, steps(50, fault=31))
    found = search(model, simulated(when="Erf"), tmp_path)
    assert [node.op_type for node in walk.all_nodes(found.case.model)] == ["Erf"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["If", "Loop", "Scan"])
def test_a_fault_that_needs_its_wrapper_keeps_it_with_a_minimal_body(tmp_path, kind):
    model = wrapped(kind, steps(50, fault=31))
    found = search(model, simulated(when=f"{kind}+Erf"), tmp_path)
    operators = {node.op_type for node in walk.all_nodes(found.case.model)}
    assert operators - {"Constant", "Identity"} == {kind, "Erf"}
    assert found.case.nodes <= 3
