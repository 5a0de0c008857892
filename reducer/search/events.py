"""What a run tells its listener. Displays consume these and decide nothing."""

from collections.abc import Callable
from typing import Literal, TypeAlias

from reducer.graph.case import Case
from reducer.immutable import immutable
from reducer.oracle.failure import Failure
from reducer.oracle.gate import Verdict


@immutable
class Phase:
    name: Literal["load", "confirm", "locate", "reduce", "verify", "explain", "report"]


@immutable
class Note:
    text: str
    warning: bool = False


@immutable
class BackendOutput:
    """What a backend printed. It arrives on another thread."""

    text: str


@immutable
class Confirmed:
    """The search starts, or resumes, from this case."""

    case: Case
    failure: Failure


@immutable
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


Event: TypeAlias = Phase | Note | BackendOutput | Confirmed | Tried
Listener: TypeAlias = Callable[[Event], None]
