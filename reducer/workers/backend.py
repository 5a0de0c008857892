"""A backend: what runs a model, and what is done to the model on its way there."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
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


class Emulated(Protocol):
    @property
    def case(self) -> Case: ...

    def restored(self, values: Mapping[str, Value]) -> Mapping[str, Value]:
        """The outputs of `case`, as those of the case that it was made from."""


Emulation = Callable[[Case], Emulated | None]
"""Our own rewrite, by which a runtime computes as it otherwise would not. None leaves the case."""


@dataclass(frozen=True)
class Tool:
    """A runtime or a transform, with the options that it is to be given."""

    runtime: Runtime
    _: KW_ONLY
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


@dataclass(frozen=True)
class Backend(Tool):
    """Its `spec` and `options` are those of the runtime."""

    emulation: Emulation | None = None
    transforms: tuple[Tool, ...] = ()
    """Each rewrites the case in turn, and the runtime gets what the last one made."""
    alias: Spec | None = field(default=None, hash=False)
    """The one SPEC that names both the last transform and the runtime, if there is one."""

    @property
    def label(self) -> str:
        return self.alias.label if self.alias else self.runtime.label

    @property
    def alone(self) -> "Backend":
        """Without its transforms."""
        return replace(self, transforms=(), alias=None)

    @property
    def named_transforms(self) -> tuple[Tool, ...]:
        """Those that `label` does not stand for."""
        return self.transforms[:-1] if self.alias else self.transforms

    @property
    def is_scriptable(self) -> bool:
        """Whether another process, such as `repro.py`, can run all of it."""
        return all(tool.spec for tool in (*self.transforms, self))

    @property
    def on_one_machine(self) -> bool:
        """Else there is no place where a script would find all of it."""
        return len({spec.via for spec in self.specs}) <= 1

    @property
    def specs(self) -> list[Spec]:
        """Of all that runs in a worker, in order."""
        return [tool.spec for tool in (*self.transforms, self) if tool.spec]
