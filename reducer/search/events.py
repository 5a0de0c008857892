"""What a run tells its listener. Displays consume these and decide nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from reducer.graph.case import Case
from reducer.oracle.failure import Failure
from reducer.oracle.verdict import Verdict


@dataclass(frozen=True)
class Phase:
    name: Literal[
        "load",
        "confirm",
        "locate",
        "match",
        "reduce",
        "rank",
        "repair",
        "verify",
        "explain",
        "report",
        "bisect",
    ]


@dataclass(frozen=True)
class Note:
    text: str
    warning: bool = False


@dataclass(frozen=True)
class BackendOutput:
    """What a backend printed. It arrives on another thread."""

    text: str


@dataclass(frozen=True)
class Confirmed:
    """The search starts, or resumes, from this case."""

    case: Case
    failure: Failure


@dataclass(frozen=True)
class Tried:
    pass_name: str
    summary: str
    verdict: Verdict
    before: Case
    best: Case
    """The candidate if it was adopted, else `before`."""
    checks: int
    """So far in the whole run."""

    @property
    def adopted(self) -> bool:
        return self.best is not self.before


@dataclass(frozen=True)
class Attempted:
    """A step of a repair's search."""

    summary: str
    outcome: str
    adopted: bool
    checks: int


Event: TypeAlias = Phase | Note | BackendOutput | Confirmed | Tried | Attempted
Listener: TypeAlias = Callable[[Event], None]
