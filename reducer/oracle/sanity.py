"""Refuses a failure that is the set-up's: a typo or a missing package must yield no reproducer."""

import re
from collections.abc import Callable, Iterator

import numpy as np
from onnx import TensorProto, helper

from reducer.backends.backend import label
from reducer.errors import InputError
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.cut import cut, empty_like
from reducer.graph.recording import Recording
from reducer.oracle.failure import Failure
from reducer.oracle.identity import Target
from reducer.oracle.observer import Observer

PIECES = 6
_NO_TENSOR = ("got nothing", "got a sequence")
_SLIP = re.compile(
    r"(Name|UnboundLocal|Attribute|Type|Key|Index|Import|ModuleNotFound|FileNotFound)Error:"
    r"|ValueError: the backend returned"
)
_FAILED_IMPORT = re.compile(r"\b(Import|ModuleNotFound)Error: |No module named ")


def require_whole_installation(observer: Observer, target: Target) -> None:
    """A backend may import a package only for some models, long after it has started."""
    fault = target.failure.fault
    if fault and fault.kind == "error":
        reason = fault.message.partition("\n")[0]
        if _FAILED_IMPORT.search(reason):
            raise InputError(
                f"{label(observer.setup.backend)} cannot import a package that it needs for this "
                f"model, which is no bug of the model's. Install it and run again. {reason}"
            )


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


def require_working_adapter(
    observer: Observer, case: Case, target: Target, warn: Callable[[str], None]
) -> None:
    """An error on anything is refused if it looks like a slip in Python, and else warned of."""
    failure = target.failure

    def broken(seen: Failure | None) -> bool:
        if seen and seen.fault:
            return (
                seen.symptom == "error" and not seen.unsupported and seen.pattern == failure.pattern
            )
        return seen is not None and all(each.summary.endswith(_NO_TENSOR) for each in seen.wrong)

    def pieces() -> Iterator[Case]:
        yield from (_plain(case, operator) for operator in ("Relu", "Neg"))
        yield from _pieces(observer.recorder.record(case))

    if not broken(failure):
        return
    looks = (observer.observe(piece) for piece in pieces())
    if not all(seen.obstacle or broken(seen.failure) for seen in looks):
        return
    finding = (
        f"{label(observer.setup.backend)} fails in this way whatever it is given, even a lone "
        "Relu, so the model is not the cause"
    )
    if failure.fault is None or _SLIP.match(failure.fault.message):
        raise InputError(
            f"{finding}: {failure}. Is there a typo in the adapter, or is something that it needs "
            "missing?"
        )
    warn(f"{finding}.")


def _plain(case: Case, operator: str) -> Case:
    """A model that has nothing of the user's, not even its types or opset."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 2]) for name in "xy")
    graph = helper.make_graph([helper.make_node(operator, ["x"], ["y"], operator)], "g", [x], [y])
    model = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])
    return case.with_model(model, {"x": case.store.put(np.array([[1, -2]], np.float32))})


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
