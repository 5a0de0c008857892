"""A backend: what runs a model, and what is done to the model on its way there."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from reducer.graph.case import Case
from reducer.graph.store import Value
from reducer.workers.process import Host
from reducer.workers.runner import Runner
from reducer.workers.spec import Spec


class Runtime(Protocol):
    """An adapter, a check command, a Python function or a person."""

    @property
    def label(self) -> str:
        """How it is called in messages and results. It holds no local path."""

    @property
    def spec(self) -> Spec | None:
        """What another process, such as `repro.py`, can start it from."""

    def start(self, host: Host, fill: int, *, fresh: bool) -> Runner:
        """`fill` is the byte for its new memory. A `fresh` one shares nothing with any other."""


class Transformed(Protocol):
    @property
    def case(self) -> Case: ...

    def restored(self, values: Mapping[str, Value]) -> dict[str, Value]:
        """The outputs of `case`, as those of the case that it was made from."""


Transform = Callable[[Case], Transformed | None]
"""Gives None for a case that it would leave as it is."""


@dataclass(frozen=True)
class Backend:
    runtime: Runtime
    transform: Transform | None = None
    switched: Mapping[str, str] | None = field(default=None, hash=False)
    """Options that replace the SPEC's. They need no new process."""

    @property
    def label(self) -> str:
        return self.runtime.label

    @property
    def spec(self) -> Spec | None:
        return self.runtime.spec

    @property
    def name(self) -> str:
        """Such as "ort" or "mine.py"; empty without a SPEC."""
        return self.spec.name if self.spec else ""

    @property
    def options(self) -> dict[str, str]:
        own = self.spec.options if self.spec else {}
        return dict(own if self.switched is None else self.switched)
