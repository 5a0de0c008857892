"""Any kind of backend that a user can name, and how to start a runner for it."""

from dataclasses import dataclass
from typing import TypeAlias

from reducer.workers.check_command import CheckCommand, CommandRunner
from reducer.workers.in_process import BackendFunction, FunctionRunner, PersonRunner, Question
from reducer.workers.process import Host
from reducer.workers.runner import Runner
from reducer.workers.spec import Spec
from reducer.workers.worker import Worker


@dataclass(frozen=True)
class Person:
    ask: Question


Backend: TypeAlias = Spec | CheckCommand | Person | BackendFunction


def start(backend: Backend, host: Host, fill: int = 0, *, fresh: bool = False) -> Runner:
    if isinstance(backend, Spec):
        return Worker(backend, host, fill, fresh=fresh)
    if isinstance(backend, CheckCommand):
        return CommandRunner(backend, host)
    if isinstance(backend, Person):
        return PersonRunner(backend.ask)
    return FunctionRunner(backend)


def label(backend: Backend) -> str:
    """How the backend is called in messages and results. It holds no local path."""
    if isinstance(backend, Spec):
        portable = backend.portable()
        return str(Spec(portable.name, portable.adapter, portable.options))
    if isinstance(backend, CheckCommand):
        return "the check command"
    if isinstance(backend, Person):
        return "a run by hand"
    return f"{getattr(backend, '__name__', type(backend).__name__)}()"
