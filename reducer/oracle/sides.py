"""What is compared with what, and by which rules."""

from dataclasses import dataclass, field

from reducer.graph.recording import Recording
from reducer.oracle.ledger import Ledger
from reducer.oracle.tolerance import Tolerances
from reducer.workers.backend import Backend
from reducer.workers.limits import Limits
from reducer.workers.pool import WorkerPool
from reducer.workers.process import Host


@dataclass
class Setup:
    """How a run's cases are judged. The diagnosis settles `limits` and all that follows it."""

    backend: Backend
    reference: Backend | None
    """None where nothing but the backend can run the model."""
    host: Host
    tolerances: Tolerances = field(default_factory=Tolerances)
    repeat: int | None = None
    accept_rounding: bool = False
    pool: WorkerPool | None = None
    """Lends the warm workers. Fresh ones are always started anew."""
    jobs: int = 1
    """Above 1, runs are begun side by side. That changes no verdict, but some are made in vain."""
    ledger: Ledger = field(default_factory=Ledger)
    limits: Limits = field(default_factory=Limits)
    recorder: Backend | None = None
    checker_accepts: bool = True
    closely: bool = False
    """Also what passes the plain tolerance is held to its own noise, which takes more runs."""
    overflows: bool = True
    """The reference holds float16 to its range. It does not if the backend is seen not to."""
    earlier: Recording | None = None
    """Each compiled model is first run on the inputs of this other run of the user's model."""
