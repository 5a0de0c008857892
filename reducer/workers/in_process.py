"""Backends that live in the reducer's own process: a Python callable, or a person."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self, TypeAlias

import numpy as np
import onnx

from reducer.graph.store import Value, map_tensors
from reducer.workers.faults import describe_exception
from reducer.workers.process import Host
from reducer.workers.runner import Fault, Job, Outcome, Outputs, Traits
from reducer.workers.transform_adapter import TransformAdapter
from reducer.workers.worker_main import in_output_order, writable

BackendFunction: TypeAlias = Callable[[onnx.ModelProto, dict[str, Any]], Any]
"""Takes a model and its feeds; returns the outputs as a list in order, or a dict by name."""

Question: TypeAlias = Callable[[Path, Mapping[str, Value], Mapping[str, Value]], bool | None]
"""Takes a model's path, feeds and expected outputs; says whether it fails, or None to skip it."""


class Hookless:
    spec = None

    def call(self, hook: str, *arguments: Any) -> None:
        return None

    def close(self) -> None:
        return None


@dataclass(frozen=True, eq=False)
class Function(Hookless):
    """It keeps the caller's live objects within reach, at a price: a crash or hang is ours too."""

    function: BackendFunction
    traits = Traits()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and self.function is other.function

    def __hash__(self) -> int:
        return id(self.function)

    @property
    def label(self) -> str:
        return f"{getattr(self.function, '__name__', type(self.function).__name__)}()"

    def start(self, host: Host, fill: int, *, fresh: bool) -> Self:
        return self

    def run(self, job: Job) -> Outcome:
        runs, started = list[Mapping[str, Value]](), time.perf_counter()
        for _ in range(job.runs):
            model = onnx.load(job.model)
            try:
                result = self.function(model, writable(dict(job.feeds)))
                values = in_output_order(result, list(job.outputs))
            except Exception as error:  # the caller's code: its exceptions are its answers
                return Fault(stage="run", **describe_exception(error))
            runs.append(dict(zip(job.outputs, map_tensors(np.array, values), strict=True)))
        return Outputs(runs, (time.perf_counter() - started) / job.runs)


class TransformFunction(Function):
    """It takes what the function `transform` of a transform's file does."""

    traits = Traits(calibrates=True)

    def run(self, job: Job) -> Outcome:
        adapter = TransformAdapter(SimpleNamespace(transform=self.function))
        try:
            adapter.run((str(job.model), dict(job.options or {})), writable(dict(job.feeds)))
        except Exception as error:  # the caller's code: its exceptions are its answers
            return Fault(stage="run", **describe_exception(error))
        return Outputs([])


@dataclass(frozen=True, eq=False)
class Person(Hookless):
    ask: Question
    label = "a run by hand"
    traits = Traits(judges=True, asks=True, slow_compile=True)

    def start(self, host: Host, fill: int, *, fresh: bool) -> Self:
        return self

    def run(self, job: Job) -> Outcome:
        fails = self.ask(job.model, job.feeds, job.expected)
        if fails is None:
            return Fault("error", "run", "skipped", unsupported=True)
        return Fault("check", "run", "it fails when run by hand") if fails else Outputs([])
