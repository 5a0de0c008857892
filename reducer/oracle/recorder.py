"""Records the value of every tensor, which is what lets any set of nodes stand alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from onnx import TypeProto, helper

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.cut import STATIC_STYLE, cut
from reducer.graph.recording import Recording
from reducer.graph.store import Value
from reducer.graph.types import infer_types
from reducer.oracle.cache import Cache
from reducer.oracle.faithful import Faithful
from reducer.workers.backend import Backend
from reducer.workers.runner import Outputs
from reducer.workers.spilled import Spilled
from reducer.workers.workers import RunCase

FEW_BYTES = 1 << 20  # the values of a larger case are not kept on the chance of a second use
STRETCHES, SHORTEST_STRETCH = 8, 32  # in which a large case is recorded; the latter in nodes
_MADE_UP_ELEMENTS = 1 << 26  # a declared shape beyond this is not worth allocating on a guess


@dataclass(frozen=True)
class Recorder:
    run: RunCase
    backend: Backend | None
    cache: Cache

    def evaluate(self, case: Case) -> Mapping[str, Value] | None:
        if self.backend is None:
            return None
        evaluate = partial(self._evaluate, self.backend, case)
        if case.bytes > FEW_BYTES:
            return evaluate()
        # A pass has often evaluated the candidate that is then recorded for its verdict.
        return self.cache.recent("values", 3, (self.backend, case.digest), evaluate)

    def record(self, case: Case) -> Recording:
        """Where the case cannot be run, the values are made up."""

        def evaluated() -> Mapping[str, Value] | None:
            key = self.backend, _computation(case)  # a probe only adds outputs
            return self.cache.recent_of(case, "computed", 2, key, partial(self.evaluate, case))

        def record() -> Recording:
            values = self.evaluate(case) if case.bytes <= FEW_BYTES else evaluated()
            return Recording(case, _made_up(case) if values is None else values, values is None)

        return self.cache.recent_of(case, "recording", 3, (self.backend, case), record)

    def carry_over(self, recording: Recording, case: Case) -> None:
        """For a case whose nodes are all in the recording, and compute what they did there."""
        same = partial(Recording, case, recording.computed, recording.made_up)
        self.cache.recent_of(case, "recording", 3, (self.backend, case), same)

    def _evaluate(self, backend: Backend, case: Case) -> Mapping[str, Value] | None:
        values = self._in_stretches(backend, case) if case.is_large else None
        return values or self._at_once(backend, case)

    def _in_stretches(self, backend: Backend, case: Case) -> Mapping[str, Value] | None:
        """A run holds all its outputs in memory, which for a whole model can be gigabytes."""
        if backend.name != "ort" or backend.emulation == Faithful(overflows=False):
            return None  # the latter's tensors hold more than their types could pass on
        values: dict[str, Value] = {}
        so_far = Recording(case, Spilled(values))
        nodes = so_far.flow.operations
        length = max(SHORTEST_STRETCH, -(-len(nodes) // STRETCHES))
        for start in range(0, len(nodes), length):
            part = cut(so_far, nodes[start : start + length], STATIC_STYLE, outputs=())
            if part is None or (more := self._at_once(backend, part)) is None:
                return None
            values.update(more)
        return so_far.computed

    def _at_once(self, backend: Backend, case: Case) -> Mapping[str, Value] | None:
        model, present = case.copy_model(), set(case.output_names)
        # ONNX Runtime takes outputs by name alone; compilers want them typed.
        types = {} if backend.name in ("ort", "onnx-reference") else infer_types(model)
        for node in model.graph.node:
            for name in walk.writes(node):
                if name not in present:
                    model.graph.output.add(name=name, type=types.get(name))
        outcome = self.run(backend, case.with_model(model))
        return outcome.runs[0] if isinstance(outcome, Outputs) else None


def _computation(case: Case) -> str:
    """The same for cases that differ in no more than which results of nodes are outputs."""
    model = case.copy_model()
    made = {name for node in model.graph.node for name in node.output}
    walk.remove(model.graph.output, lambda info: info.name in made)
    return case.with_model(model).digest


def _made_up(case: Case) -> dict[str, Value]:
    """Harmless values of the inferred shapes. What cannot be inferred is like its first operand."""
    types, recording = infer_types(case.model), Recording(case, {})
    values: dict[str, Value] = {}
    for node in case.model.graph.node:
        like = next(iter(walk.reads(node)), "")
        for name in walk.writes(node):
            if (filled := _filled(types.get(name))) is not None:
                values[name] = filled
            elif like in values or recording.has(like):
                values[name] = values[like] if like in values else recording.value(like)
    return values


def _filled(declared: TypeProto | None) -> Value:
    if declared is None or not declared.tensor_type.HasField("shape"):
        return None
    tensor = declared.tensor_type
    shape = [max(dim.dim_value, 0) if dim.HasField("dim_value") else 1 for dim in tensor.shape.dim]
    if not tensor.elem_type or np.prod(shape, dtype=float) > _MADE_UP_ELEMENTS:
        return None
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return np.full(shape, "a" if dtype.kind == "O" else 1, dtype)
