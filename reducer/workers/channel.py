"""The seam between a `Worker` and its process, which may be here or on another machine."""

from pathlib import Path
from typing import Any, Protocol

from reducer.workers.machine import Machine

LAST_CHANCE_SECONDS = 0.02
"""How long an answer is waited for under a limit of 0."""


class Died(Exception):
    """The process ended in place of an answer. A negative `code` is a signal."""

    def __init__(self, code: int, output: str) -> None:
        super().__init__(code)
        self.code, self.output = code, output


class Dropped(Exception):
    """The way to the process is gone. That says nothing of the model, so the work is done again."""


class Channel(Protocol):
    """To one process of `worker_main.py`. Any method but `close` may raise Dropped."""

    @property
    def machine(self) -> Machine | None:
        """None for this one."""

    def await_start(self, seconds: float) -> bool:
        """False for a fork that was never made."""

    def ready(self) -> bool:
        """Before each request. False if the process was ended while nobody waited for it."""

    def share(self, file: Path) -> str:
        """The path at which the process finds a model or an adapter during its next request."""

    def reserve(self, file: Path) -> str:
        """The path at which the process writes that file, in a folder that is otherwise empty."""

    def retrieve(self, file: Path) -> None:
        """Has what it wrote in that folder arrive in ours."""

    def send(self, message: Any) -> None:
        """A process that is dead is noticed by its missing answer."""

    def leave(self) -> None:
        """Nobody waits for it until the next `receive`."""

    def receive(self, limit: float) -> Any:
        """Raises Overrun or Died."""

    def require_room(self, code: int | None) -> None:
        """Raises if its disk is full, or if `code` is the errno of a write that it failed at."""

    def close(self) -> None:
        """Ends the process, and whatever that has started."""
