"""What the layers above ask of a backend, and the answers that they get."""

import signal as signals
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias

from reducer.graph.store import Value
from reducer.workers.machine import Machine


@dataclass(frozen=True)
class Traits:
    """What an adapter declares; see docs/reference/adapters.md."""

    version: str = ""
    install: str = ""
    hooks: frozenset[str] = frozenset()
    options: tuple[str, ...] | None = None
    """The names and prefixes that it takes; None if it takes any."""
    constant_shapes: bool = False
    compiles_in_run: bool = False
    slow_compile: bool = False
    slow_first_run: bool = False
    order_sensitive: bool = False
    single_threaded: bool = False
    calibrates: bool = False
    """A transform whose output depends on the inputs too."""
    transforms: tuple["Traits", ...] = ()
    """In a checker's traits: those of each transform before the runtime."""
    judges: bool = False
    """It says whether the bug is there, and gives no outputs: a check command or a person."""
    own_inputs: bool = False
    """It ignores our inputs, so no edit may change what a tensor holds."""
    asks: bool = False
    """Each answer costs a person's time, and is taken at its word."""
    machine: Machine | None = None
    """Where it runs, if that is at the end of a `via=`."""


@dataclass(frozen=True)
class Job:
    model: Path
    feeds: Mapping[str, Value] = field(repr=False)
    outputs: tuple[str, ...]
    compile_limit: float
    run_limit: float
    runs: int = 1
    options: Mapping[str, str] | None = None
    """Replaces the SPEC's options."""
    expected: Mapping[str, Value] = field(default_factory=dict, repr=False)
    """Only for a person, who has nothing else to tell wrong values by."""
    earlier: Mapping[str, Value] | None = field(default=None, repr=False)
    """Feeds that the compiled model is run on first. What it gives for them is dropped."""
    stays_compiled: bool = False


@dataclass(frozen=True)
class Fallback:
    """What a backend does not run on the device that it was asked to use."""

    nodes: dict[str, str]
    """Each with what runs it instead, such as "CPU"."""
    device_unused: bool = False


@dataclass(frozen=True)
class Outputs:
    runs: list[Mapping[str, Value]] = field(repr=False)
    """One entry for each run of the one compiled model. A judge gives none."""
    seconds: float = 0.0
    """The longest run, without compiling."""
    compile_seconds: float = 0.0
    fallback: Fallback | None = None
    fastest_seconds: float = 0.0
    run_bytes: int = 0
    """By how much running, as against compiling, has raised the peak of the worker's memory."""


@dataclass(frozen=True)
class Fault:
    kind: Literal["error", "crash", "hang", "check"]
    stage: Literal["transform", "compile", "run"]
    message: str
    signal: int = 0
    unsupported: bool = False
    tool: str = ""
    """The transform in which it happened, if it did in one."""

    @property
    def headline(self) -> str:
        return next(iter(self.message.splitlines()), "")

    @property
    def signal_name(self) -> str:
        known = {member.value: member.name for member in signals.Signals}
        return known.get(self.signal, f"signal {self.signal}") if self.signal else ""

    def __str__(self) -> str:
        if self.kind in ("hang", "check"):
            return self.headline + f" from {self.tool}" * bool(self.tool)
        what = "unsupported" if self.unsupported else f"{self.kind} {self.signal_name}".strip()
        where = f"in {self.tool}" if self.tool else f"at {self.stage} time"
        return f"{what} {where}" + (f": {self.headline}" if self.headline else "")


Outcome: TypeAlias = Outputs | Fault


class Runner(Protocol):
    @property
    def traits(self) -> Traits:
        """Raises InputError where the backend cannot be used."""

    def run(self, job: Job) -> Outcome: ...

    def call(self, hook: str, *arguments: Any) -> Any:
        """One of the adapter's optional functions. None if it has none, or if that fails."""

    def close(self) -> None: ...
