"""Refuses a check command that fails whatever it is given: a typo must not yield a reproducer."""

from collections.abc import Iterator

from onnx import helper

from reducer.errors import InputError
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.cut import cut, empty_like
from reducer.graph.recording import Recording
from reducer.oracle.identity import Target
from reducer.oracle.observer import Observer

PIECES = 6


def require_discerning_check(observer: Observer, case: Case, target: Target) -> None:
    tried = 0
    for piece in _pieces(observer.recorder.record(case)):
        seen = observer.observe(piece)
        if not seen.obstacle:
            if seen.failure is None:
                return
            tried += 1
    assert target.failure.fault is not None
    said = "\n".join(target.failure.fault.message.strip().splitlines()[-8:])
    raise InputError(
        f"The check command passes nothing: not the model, and none of {tried} small, separate "
        "pieces of it. So it cannot tell the bug from anything else; is there a typo in it, or "
        f"does it only work on the whole model? On the model:\n{said}"
    )


def _pieces(recording: Recording) -> Iterator[Case]:
    """Single nodes of different operators from all over the model, under their own names."""
    flow = recording.flow
    by_operator = {flow.nodes[name].op_type: name for name in reversed(flow.operations)}
    spread = flow.operations[:: max(1, len(flow.operations) // PIECES)]
    for name in list(dict.fromkeys([*flow.in_order(by_operator.values()), *spread]))[:PIECES]:
        if len(flow.operations) > 1 and (piece := cut(recording, [name])):
            yield piece
    # Every node of a tiny model may have the bug, but a mere copy of an input does not.
    case = recording.case
    for info in walk.fed_inputs(case.model.graph)[:1]:
        model = empty_like(case.model)
        result = next(
            (name for name in case.output_names if name != info.name), f"{info.name}_copy"
        )
        model.graph.node.append(helper.make_node("Identity", [info.name], [result], "Identity"))
        model.graph.input.append(info)
        model.graph.output.add(name=result, type=info.type)
        yield case.with_model(model)
