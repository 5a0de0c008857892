"""Records the value of every tensor, which is what lets any set of nodes stand alone."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from onnx import TypeProto, helper

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.recording import Recording
from reducer.graph.store import Value
from reducer.graph.types import infer_types
from reducer.oracle.recent import Recent
from reducer.oracle.rig import Rig
from reducer.workers.backend import Backend
from reducer.workers.runner import Outputs
from reducer.workers.spec import DEFAULT_REFERENCE, Spec, parse_spec

FEW_BYTES = 1 << 20  # the values of a larger case are not kept on the chance of a second use
_MADE_UP_ELEMENTS = 1 << 26  # a declared shape beyond this is not worth allocating on a guess


def plain_onnxruntime(*named: Backend | None) -> Spec:
    """The default reference and recorder, with any custom operators that the user has named."""
    spec = parse_spec(DEFAULT_REFERENCE)
    for backend in named:
        if isinstance(backend, Spec) and backend.built_in and "custom_ops" in backend.options:
            options = {**spec.options, "custom_ops": backend.options["custom_ops"]}
            return replace(spec, options=options, python=backend.python, env=backend.env)
    return spec


class Recorder:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._evaluated: Recent[Mapping[str, Value] | None] = Recent(3)
        self._recent: deque[Recording] = deque(maxlen=2)

    def choose(self, case: Case) -> Recording | None:
        """Make the first runtime that can record `case` the run's recorder."""
        for candidate in self._candidates():
            if (values := self._evaluate_on(candidate, case)) is not None:
                self._rig.setup.recorder = candidate
                self._evaluated.clear()
                self._recent.append(Recording(case, values))
                return self._recent[-1]
        return None

    def forget(self) -> None:
        self._evaluated.clear()
        self._recent.clear()

    def evaluate(self, case: Case) -> Mapping[str, Value] | None:
        recorder = self._rig.setup.recorder
        if recorder is None:
            return None
        if case.bytes > FEW_BYTES:
            return self._evaluate_on(recorder, case)
        # A pass has often evaluated the candidate that the gate then records.
        return self._evaluated.get(case.digest, partial(self._evaluate_on, recorder, case))

    def record(self, case: Case) -> Recording:
        """Where the recorder cannot run the case, the values are made up."""
        for recording in self._recent:
            if recording.case is case:
                return recording
        values = self.evaluate(case)
        made_up = values is None
        self._recent.append(Recording(case, _made_up(case) if values is None else values, made_up))
        return self._recent[-1]

    def _candidates(self) -> Iterator[Backend]:
        setup = self._rig.setup
        ordered = [plain_onnxruntime(setup.reference, setup.backend), parse_spec("onnx-reference")]
        yield from ordered
        for backend in (setup.reference, None if self._rig.traits.judges else setup.backend):
            if backend is not None and backend not in ordered:
                yield backend

    def _evaluate_on(self, recorder: Backend, case: Case) -> Mapping[str, Value] | None:
        model, present = case.copy_model(), set(case.output_names)
        # ONNX Runtime takes outputs by name alone; compilers want them typed.
        typeless = isinstance(recorder, Spec) and recorder.name in ("ort", "onnx-reference")
        types = {} if typeless else infer_types(model)
        for node in model.graph.node:
            for name in walk.writes(node):
                if name not in present:
                    model.graph.output.add(name=name, type=types.get(name))
        outcome = self._rig.run_helper(recorder, case.with_model(model))
        return outcome.runs[0] if isinstance(outcome, Outputs) else None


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
