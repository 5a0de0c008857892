"""Asks onnx.reference which side is right: the user's reference can be the wrong one."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from onnx import AttributeProto, TensorProto, TypeProto

from reducer.errors import InputError
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.clutter import messages_in
from reducer.graph.element_types import TYPE_ATTRIBUTES
from reducer.graph.sources import sources_of, with_arrays
from reducer.graph.store import Value
from reducer.oracle.checker import Checker
from reducer.oracle.compare import compare
from reducer.oracle.failure import Failure
from reducer.oracle.faithful import ONNX_REFERENCE
from reducer.oracle.runs import Values
from reducer.workers.runner import Fault, Outputs

MOST_NODES, MOST_BYTES = 200, 8 << 20  # it computes in Python
_NARROWER = {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16}


@dataclass(frozen=True)
class Opinion:
    supports: Literal["reference", "backend", "neither", "unavailable"]
    precision: Literal["float64", "native"] | None
    summary: str


def third_opinion(checker: Checker, case: Case, failure: Failure, got: Values) -> Opinion:
    """`got` has the backend's outputs, where it gave any."""
    objection, expected = _objection(checker), checker.expected(case)
    if not objection and (case.nodes > MOST_NODES or case.bytes > MOST_BYTES):
        objection = "the case is too large for onnx.reference"
    if objection or not expected:
        return _unavailable(objection or "the reference gave no outputs")
    try:
        if failure.fault:
            return _on_fault(checker, case)
        return _on_values(checker, case, failure, expected, got)
    except InputError as error:  # the evaluator does not start
        return _unavailable(str(error).rstrip("."))


def _on_fault(checker: Checker, case: Case) -> Opinion:
    """The backend gave no values, so all there is to ask is whether the model can be run."""
    outcome = checker.run(ONNX_REFERENCE, case)
    if isinstance(outcome, Outputs):
        return Opinion("reference", "native", "onnx.reference runs the model.")
    return _cannot_run(outcome)


def _on_values(
    checker: Checker, case: Case, failure: Failure, expected: Values, got: Values
) -> Opinion:
    tolerances = failure.tolerances(checker.sides.tolerances.for_outputs(case))
    judged = failure.outputs or case.output_names

    def matches(values: Values, side: Values) -> bool:
        return bool(side) and not any(
            compare(_narrowed(values[name], expected[name]), side[name], tolerances[name])
            for name in judged
        )

    opinion = _unavailable("")
    twins: dict[Literal["float64", "native"], Case | None]
    twins = {"float64": in_float64(case), "native": case}
    for precision, twin in twins.items():
        if twin is None:
            continue
        outcome = checker.run(ONNX_REFERENCE, twin)
        if isinstance(outcome, Outputs):
            sides = matches(outcome.runs[0], expected), matches(outcome.runs[0], got)
            opinion = _verdict(precision, *sides, compared=bool(got))
            if any(sides):
                break
        elif opinion.supports == "unavailable":
            opinion = _cannot_run(outcome)
    return opinion


def in_float64(case: Case) -> Case | None:
    """None unless the case has one float type: a cast between two is meant to round."""
    sources = sources_of(case)
    codes = {source.tensor.data_type for source in sources}
    codes |= {tensor.data_type for tensor in walk.all_tensors(case.model)}
    attributes = (each for node in walk.all_nodes(case.model) for each in node.attribute)
    codes |= {each.i for each in attributes if each.name in TYPE_ATTRIBUTES}
    floats = codes & {*_NARROWER, TensorProto.DOUBLE}
    if len(floats) != 1:
        return None
    (narrow,) = floats
    arrays = {
        source.index: case.store.get(source.tensor).astype(np.float64)
        for source in sources
        if source.tensor.data_type == narrow
    }
    wide = with_arrays(case, arrays)  # a copy of our own, so it may still be changed
    for message in messages_in(wide.model):
        if isinstance(message, TypeProto.Tensor) and message.elem_type == narrow:
            message.elem_type = TensorProto.DOUBLE
        elif isinstance(message, AttributeProto):
            if message.name in TYPE_ATTRIBUTES and message.i == narrow:
                message.i = TensorProto.DOUBLE
            elif message.t.data_type == narrow:
                message.t.CopyFrom(case.store.put(case.store.get(message.t).astype(np.float64)))
    return wide


def _objection(checker: Checker) -> str:
    backend, reference = checker.sides.backend, checker.sides.reference
    if checker.traits.judges:
        return f"{backend.label} gives no values to compare"
    for role, side in (("the backend under test", backend), ("the reference", reference)):
        if side and side.name == ONNX_REFERENCE.name:
            return f"onnx.reference is itself {role}"
    return "" if reference else "nothing but the backend runs the model"


def _verdict(
    precision: Literal["float64", "native"], reference: bool, backend: bool, *, compared: bool
) -> Opinion:
    who = "onnx.reference" + ", in float64," * (precision == "float64")
    if reference and not backend:
        return Opinion("reference", precision, f"{who} agrees with the reference.")
    if backend and not reference:
        said = f"The reference may be the wrong one: {who} agrees with the backend."
        return Opinion("backend", precision, said)
    sides = "both sides" if compared else "the reference"
    how = "is within the tolerance of both sides" if reference else f"differs from {sides}"
    return Opinion("neither", precision, f"{who} {how}.")


def _cannot_run(fault: Fault) -> Opinion:
    return _unavailable(f"onnx.reference cannot run the case ({fault})")


def _unavailable(reason: str) -> Opinion:
    return Opinion("unavailable", None, f"There is no third opinion: {reason}.")


def _narrowed(value: Value, like: Value) -> Value:
    if isinstance(value, list) and isinstance(like, list) and like:
        return [_narrowed(item, like[0]) for item in value]
    if isinstance(value, np.ndarray) and isinstance(like, np.ndarray) and value.dtype == np.float64:
        with np.errstate(over="ignore"):
            return value.astype(like.dtype) if "float" in like.dtype.name else value
    return value
