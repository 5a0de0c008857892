"""How far a model's outputs move when one tensor alone is given another value."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from reducer.align.alignment import run_part
from reducer.align.likeness import is_numeric, relative_error
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.cut import add_initializer
from reducer.graph.dataflow import reachable
from reducer.graph.dtypes import is_float
from reducer.graph.recording import Recording
from reducer.graph.store import Array, Value, element_type
from reducer.oracle.checker import Checker
from reducer.oracle.compare import Tolerance, compare, flattened
from reducer.oracle.draws import BATCH_BYTES
from reducer.oracle.runs import Values
from reducer.workers.runner import Outputs

MOST_SINGLY = 24  # each of these compiles the model anew


@dataclass(frozen=True)
class Swap:
    tensor: str
    value: Array


def output_error(right: Values, other: Values) -> float:
    """The largest `relative_error` among the outputs that `right` has."""
    errors = (_error(value, other[name]) for name, value in right.items() if name in other)
    return max(errors, default=0.0)


def effects_of(
    checker: Checker, recording: Recording, outputs: Sequence[str], swaps: Sequence[Swap]
) -> list[float | None]:
    """The `output_error` of each swap; None where it was not measured. The first are sure to be."""
    right = {name: recording.value(name) for name in outputs if is_numeric(recording.value(name))}
    found: dict[int, float] = {}
    fitting = [
        at for at, each in enumerate(swaps) if each.value.shape == _shape(recording, each.tensor)
    ]
    batch = 1 + BATCH_BYTES // (1 + sum(np.asarray(each).nbytes for each in right.values()))
    for start in range(0, len(fitting) if len(fitting) > 3 and right else 0, batch):
        chosen = fitting[start : start + batch]
        errors = _in_one_run(checker, recording.case, right, [swaps[at] for at in chosen])
        found |= zip(chosen, errors, strict=False)
    for at in [at for at in range(len(swaps)) if at not in found][: MOST_SINGLY * bool(right)]:
        found[at] = _alone(checker, recording, right, swaps[at])
    return [found.get(at) for at in range(len(swaps))]


def _error(right: Value, other: Value) -> float:
    right, other = flattened(right, other)
    if is_numeric(right) and is_numeric(other):
        right, other = np.asarray(right), np.asarray(other)
        error = relative_error(right, other)
        if is_float(right.dtype) or error == np.inf:
            return error
        return min(error, float(np.mean(right != other)))  # one label is as wrong as another
    return np.inf if compare(right, other, Tolerance()) else 0.0


def _shape(recording: Recording, name: str) -> tuple[int, ...]:
    return np.asarray(recording.value(name)).shape


def _alone(checker: Checker, recording: Recording, right: Values, swap: Swap) -> float:
    flow, given = recording.flow, {swap.tensor: swap.value}
    following = reachable(flow.digraph, flow.consumers.get(swap.tensor, ()))
    values = run_part(recording, following, given, checker.recorder.evaluate) if following else {}
    return np.inf if values is None else output_error(right, {**values, **given})


def _in_one_run(checker: Checker, case: Case, right: Values, swaps: list[Swap]) -> list[float]:
    """Compiling takes far longer than running, so a Loop makes one swap on each trip."""
    limits, recorder = checker.sides.limits, checker.sides.recorder
    assert recorder is not None
    seconds = (limits.reference_seconds or 0.0) * len(swaps) + 1
    patient = checker.with_sides(limits=replace(limits, reference_seconds=seconds))
    outcome = patient.run(recorder, _Looped(case, right, swaps).case())
    if not isinstance(outcome, Outputs):
        return []
    stacked = dict(zip(right, map(np.asarray, outcome.runs[0].values()), strict=True))
    trips = ({name: each[trip] for name, each in stacked.items()} for trip in range(len(swaps)))
    return [output_error(right, values) for values in trips]


class _Looped:
    def __init__(self, source: Case, right: Values, swaps: list[Swap]) -> None:
        self._source, self._right, self._swaps = source, right, swaps
        self._model, self._taken = source.copy_model(), walk.tensor_names(source.model)
        self._trip, self._body = self._name(), GraphProto(name="body")
        self._latest: dict[str, str] = {}

    def case(self) -> Case:
        graph, body = self._model.graph, self._body
        trips: dict[str, list[int]] = {}
        for trip, swap in enumerate(self._swaps):
            trips.setdefault(swap.tensor, []).append(trip)
        for name in self._source.inputs:
            self._swap(trips.get(name, ()))
        for node in graph.node:
            walk.redirect([node], self._latest)
            body.node.append(node)
            self._swap([trip for name in node.output for trip in trips.get(name, ())])
        going = self._name()
        body.input.append(helper.make_tensor_value_info(self._trip, TensorProto.INT64, []))
        body.input.append(helper.make_tensor_value_info(going, TensorProto.BOOL, []))
        self._give(body, going, TensorProto.BOOL)
        codes = [element_type(np.asarray(value)) for value in self._right.values()]
        for name, code in zip(self._right, codes, strict=True):
            self._give(body, self._latest.get(name, name), code)
        results, count = [self._name() for _ in codes], self._held(np.array(len(self._swaps)))
        for field in ("node", "output", "value_info"):
            graph.ClearField(field)
        graph.node.append(self._node("Loop", [count, ""], results, body=body))
        graph.output.extend(map(helper.make_tensor_value_info, results, codes, [None] * len(codes)))
        return self._source.with_model(self._model)

    def _swap(self, trips: Sequence[int]) -> None:
        for trip in trips:
            swap, is_due, result = self._swaps[trip], self._name(), self._name()
            branches = {name: GraphProto(name=name) for name in ("then_branch", "else_branch")}
            sources = self._held(swap.value), self._latest.get(swap.tensor, swap.tensor)
            for branch, source in zip(branches.values(), sources, strict=True):
                self._give(branch, source, element_type(swap.value))
            number = self._held(np.array(trip))
            self._body.node.append(self._node("Equal", [self._trip, number], [is_due]))
            self._body.node.append(self._node("If", [is_due], [result], **branches))
            self._latest[swap.tensor] = result

    def _give(self, graph: GraphProto, source: str, code: int) -> None:
        graph.node.append(self._node("Identity", [source], [result := self._name()]))
        graph.output.append(helper.make_tensor_value_info(result, code, None))

    def _held(self, value: Array) -> str:
        add_initializer(self._model, self._source.store.put(value, name := self._name()))
        return name

    def _node(
        self, operator: str, inputs: list[str], outputs: list[str], **graphs: GraphProto
    ) -> NodeProto:
        node = NodeProto(op_type=operator, input=inputs, output=outputs, name=outputs[0])
        node.attribute.extend(map(helper.make_attribute, graphs, graphs.values()))
        return node

    def _name(self) -> str:
        return walk.fresh_name(f"swap{len(self._taken)}", self._taken)
