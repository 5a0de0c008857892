"""Finds the wrong node inside an If, Loop, Scan or function whose result is wrong."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
from onnx import NodeProto, helper

from reducer.graph import walk
from reducer.graph.body_runs import branch_taken, is_wrapper, runs_of
from reducer.graph.ports import add_result
from reducer.graph.recording import Recording
from reducer.graph.scopes import MAIN, function_of, scope_at
from reducer.graph.store import Array
from reducer.oracle.checker import Checker
from reducer.oracle.probe import first_wrong
from reducer.oracle.signature import Signature

_FIRST_TRIPS = 3


def wrong_within(
    checker: Checker, recording: Recording, signature: Signature, name: str
) -> str | None:
    """The innermost node at fault. None if `name` holds none, or may be at fault itself."""
    node = recording.flow.nodes[name]
    if not (signature.failure.wrong and is_wrapper(recording.case.model, node)):
        return None
    runs = list(islice(runs_of(recording, node, checker.recorder.evaluate), _FIRST_TRIPS))
    for run in runs:  # a body that is wrong by itself needs no wrapper to explain it
        failure = run.case.output_names and checker.check(run.case, signature.plan).failure
        if failure and failure.wrong:
            alone = replace(Signature(failure), plan=signature.plan)
            if location := first_wrong(checker, run, alone):
                return wrong_within(checker, run, alone, location.node) or location.node
    return _first_wrong_in_place(checker, recording, signature, node, runs[0]) if runs else None


def _first_wrong_in_place(
    checker: Checker, recording: Recording, signature: Signature, node: NodeProto, run: Recording
) -> str | None:
    """Make the wrapper return all that its body reads and makes, on every trip."""
    case, model = recording.case, recording.case.copy_model()
    if function := function_of(case.model, node):
        key = ("", list(case.model.functions).index(function))
    else:
        key = (node.name, branch_taken(recording, node) or 0 if node.op_type == "If" else 0)
    wrapper, body = scope_at(model, MAIN).node(node.name), scope_at(model, key)
    tensors, names = walk.tensor_names(model), set(case.node_names)
    makers: dict[str, str | None] = {}
    for tensor, maker, value in list(_tensors(list(body.nodes), run)):
        copy = walk.fresh_name(f"{tensor}_seen", tensors)
        body.nodes.append(
            helper.make_node("Identity", [tensor], [copy], walk.fresh_name(copy, names))
        )
        add_result(model, wrapper, body, copy, value, case.store.put)
        makers[wrapper.output[-1]] = maker
    opened = case.with_model(model)
    failure = checker.check(opened, signature.plan).failure
    wrong = [name for name in makers if failure and name in failure.outputs]
    if wrong and walk.is_standard(node, "Loop", "Scan"):  # a wrong trip spoils all that follow
        seen = next((each.wrong for each in checker.runs(opened, signature.plan) if each.wrong), {})
        masks = {name: seen[name].wrong for name in wrong if name in seen}
        wrong.sort(key=lambda t: 0 if masks.get(t) is None else np.argwhere(masks[t])[0, 0])
    return makers[wrong[0]] if wrong else None


def _tensors(nodes: list[NodeProto], run: Recording) -> Iterator[tuple[str, str | None, Array]]:
    """In order, each tensor of a body, the node that makes it if one does, and its value."""
    done = set()
    for node in nodes:
        twin = run.flow.nodes.get(node.name, NodeProto())  # inlining renames tensors, but no node
        sides = ((node.input, twin.input, None), (node.output, twin.output, node.name))
        for own, renamed, maker in () if walk.is_constant(node) else sides:
            for tensor, new in zip(own, renamed, strict=False):
                value = run.value(new) if run.has(new) else None
                if tensor not in done and isinstance(value, np.ndarray):
                    done.add(tensor)
                    yield tensor, maker, value
