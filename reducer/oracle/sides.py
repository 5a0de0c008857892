"""What is compared with what, and by which rules."""

from dataclasses import dataclass, field

from reducer.graph.recording import Recording
from reducer.oracle.tolerance import Tolerances
from reducer.workers.backend import Backend
from reducer.workers.limits import Limits


@dataclass(frozen=True)
class Sides:
    """`find_failure` returns new ones, with `limits` and all that follows it settled."""

    backend: Backend
    reference: Backend | None
    """None where nothing but the backend can run the model."""
    tolerances: Tolerances = field(default_factory=Tolerances)
    repeat: int | None = None
    accept_rounding: bool = False
    in_bulk: bool = False
    """The model is one of many, so what is dear and seldom finds a failure is left out."""
    limits: Limits = field(default_factory=Limits)
    recorder: Backend | None = None
    """What gives the value of every tensor."""
    checker_accepts: bool = True
    """Whether `onnx.checker` accepts the user's model, and so must accept each candidate."""
    closely: bool = False
    """Also what passes the plain tolerance is held to its own noise, which takes more runs."""
    earlier: Recording | None = None
    """Each compiled model is first run on the inputs of this other run of the user's model."""

    @property
    def key(self) -> tuple[str, ...]:
        """What tells apart the sides under which one run may check the same case."""
        after = ("after", self.earlier.case.digest) if self.earlier else ()
        return after if self.tolerances.share else (*after, "by noise alone")
