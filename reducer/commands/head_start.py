"""Sets the backends importing on other cores, before our own imports. It must need none of them."""

import contextlib
import importlib
import os
from collections.abc import Iterator
from dataclasses import replace

from reducer.commands.settings import BackendChoice, Settings
from reducer.errors import InputError
from reducer.workers.environment import WARM_FILLS
from reducer.workers.fork_server import ForkServer, runs_like_us
from reducer.workers.scratch import Scratch
from reducer.workers.spec import DEFAULT_BACKEND, DEFAULT_REFERENCE, Spec, parse_spec


@contextlib.contextmanager
def head_start(
    settings: Settings, *, to_reduce: bool, own_process: bool = False
) -> Iterator[Settings]:
    """The settings with their fork server. On the way out, no process or temporary file is left.

    `own_process` says that nothing but the command has run in this process, or will.
    """
    if settings.fork_server:
        yield settings
        return
    with contextlib.closing(Scratch()) as scratch, contextlib.closing(ForkServer(scratch)) as made:
        backend, reference = _named_specs(settings) if not settings.workers else (None, None)
        specs = list(filter(None, (backend, reference)))
        for spec in specs:
            if not (own_process and runs_like_us(spec)):
                made.prepare(spec)
        filled = [(backend, fill) for fill in WARM_FILLS[1:]] if backend and to_reduce else []
        if filled and backend and reference and reference.python != backend.python:
            filled.append((reference, WARM_FILLS[1]))  # it shares none of the backend's imports
        if own_process:
            for spec, fill in filled[:1]:  # more at once would slow our own import
                made.prepare(spec, fill)
            _load_onnx_without_threads()
            made.copy_this_process()
            for spec in specs:
                made.prepare(spec)
        for spec, fill in filled:
            made.prepare(spec, fill)
        yield replace(settings, fork_server=made)


def _named_specs(settings: Settings) -> tuple[Spec | None, Spec | None]:
    def parsed(choice: BackendChoice | None) -> Spec | None:
        with contextlib.suppress(InputError):  # it is reported when its turn comes
            return parse_spec(choice) if choice and not callable(choice) else None
        return None

    judged_otherwise = settings.check_command or settings.ask
    backend = None if judged_otherwise else settings.backend or DEFAULT_BACKEND
    return parsed(backend), parsed(settings.reference or DEFAULT_REFERENCE)


def _load_onnx_without_threads() -> None:
    """We multiply no matrices, and idle BLAS threads spin on the cores that the backends need."""
    unset = (variable := "OPENBLAS_NUM_THREADS") not in os.environ
    os.environ.setdefault(variable, "1")
    try:
        importlib.import_module("onnx.defs").has("Add")  # registers the schemas, for our forks too
    finally:
        if unset:
            del os.environ[variable]
