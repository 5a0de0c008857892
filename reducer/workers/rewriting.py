"""Takes a case through a backend's transforms, each in a worker of its own, and then runs it."""

import shutil
import weakref
from collections.abc import Hashable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, helper

from reducer.files import wire
from reducer.files.refusal import Refusal
from reducer.files.weights import Weights
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.element_types import FLOATS
from reducer.graph.store import Value
from reducer.workers.backend import Backend, Tool
from reducer.workers.limits import Limits
from reducer.workers.runner import Fault, Outcome, Outputs
from reducer.workers.transform_adapter import INVALID, TARGET, retyped

if TYPE_CHECKING:
    from reducer.workers.workers import Future, Trial, Workers


class Rewriting:
    """The first transform is set to work at once. The rest follows when the result is awaited.

    A trial in a fresh process is fresh only for the runtime, since tools take seconds to import.
    They take turns at their three heaps, which also differ in their hash seeds.
    """

    def __init__(
        self, workers: "Workers", backend: Backend, case: Case, limits: Limits, trial: "Trial"
    ) -> None:
        self._workers, self._backend, self.limits, self._trial = workers, backend, limits, trial
        self._case = case
        self._first = self._stage(backend.transforms[0], case)

    def cancel(self) -> None:
        self._first.cancel()

    def transformed(self) -> Case | Fault:
        made = self._first.result()
        for tool in self._backend.transforms[1:]:
            made = made if isinstance(made, Fault) else self._stage(tool, made).result()
        return made

    def outcome(self) -> Outcome:
        if isinstance(made := self.transformed(), Fault):
            return made
        earlier = self._trial.earlier and _fed(made.model, self._trial.earlier)
        trial = replace(self._trial, earlier=earlier)
        outcome = self._workers.submit(self._backend.alone, made, self.limits, trial).result()
        if isinstance(outcome, Fault):
            return outcome
        now, before = _float_types(made.model), _float_types(self._case.model)
        changed = {name: dtype for name, dtype in before.items() if now.get(name) != dtype}
        runs: list[Mapping[str, Value]] = [
            {name: retyped(run[name], changed.get(name)) for name in self._case.output_names}
            for run in outcome.runs
        ]
        return replace(outcome, runs=runs)

    def _stage(self, tool: Tool, case: Case) -> "_Stage":
        return _Stage(self._workers, tool, case, self.limits, self._trial)


class _Stage:
    def __init__(
        self, workers: "Workers", tool: Tool, case: Case, limits: Limits, trial: "Trial"
    ) -> None:
        self._workers, self._tool, self._case = workers, tool, case
        read = case if workers.traits(tool).calibrates else Case(case.model, {}, case.store)
        # Only a first look is remembered: the repeats are there to see a tool that wavers.
        self._key: Hashable = (tool.runtime, *tool.options.items(), case.store, read.digest)
        self._key = None if trial.heap or trial.fresh else self._key
        self._model: ModelProto | None = workers.transformed_models.get(self._key)
        self._target = workers.host.scratch.new_path("transformed") / "model.onnx"
        self._future: Future | None = None
        if self._model is None:
            self._target.parent.mkdir()
            alone = Backend(tool.runtime, switched={**tool.options, TARGET: str(self._target)})
            once = replace(trial, runs=1, fresh=False, earlier=None)
            self._future = workers.submit(alone, case, limits, once)
            # A run that is cancelled may still write its model, which nobody then reads.
            weakref.finalize(self._future, shutil.rmtree, self._target.parent, ignore_errors=True)

    def cancel(self) -> None:
        if self._future:
            self._future.cancel()

    def result(self) -> Case | Fault:
        if self._model is None:
            assert self._future is not None
            outcome = self._future.result()
            made = self._read(self._target) if isinstance(outcome, Outputs) else outcome
            shutil.rmtree(self._target.parent, ignore_errors=True)
            if isinstance(made, Fault):
                return replace(made, stage="transform", tool=self._tool.name or self._tool.label)
            self._model = made
            if self._key:
                self._workers.transformed_models[self._key] = made
        return _fed(self._model, self._case)

    def _read(self, path: Path) -> ModelProto | Fault:
        """As it was written. Sorting or naming its nodes would mend what the tool got wrong."""
        try:
            model, weights = wire.read_message(path, ModelProto), Weights(path, self._case.store)
            for tensor in walk.all_tensors(model):
                weights.settle(tensor)
        except (Refusal, DecodeError) as refusal:
            return Fault("error", "transform", f"{INVALID}: {refusal}")
        return ModelProto.FromString(model.SerializeToString())  # which frees the tensors' memory


def _fed(model: ModelProto, case: Case) -> Case:
    """The model with those of the case's inputs that it has kept."""
    inputs, types = {}, _float_types(model)
    for name in (info.name for info in walk.fed_inputs(model.graph)):
        inputs[name] = handle = case.inputs[name]
        if isinstance(handle, TensorProto) and name in types:
            value = case.store.get(handle)
            if value.dtype != types[name]:
                inputs[name] = case.store.put(retyped(value, types[name]))
    return Case(model, inputs, case.store)


def _float_types(model: ModelProto) -> dict[str, np.dtype]:
    ports = (*model.graph.input, *model.graph.output)
    codes = {info.name: info.type.tensor_type.elem_type for info in ports}
    return {n: helper.tensor_dtype_to_np_dtype(code) for n, code in codes.items() if code in FLOATS}
