"""Sets the backends importing on other cores, before our own imports. It must need none of them."""

import contextlib
import importlib
import os
from collections.abc import Iterator
from dataclasses import replace

from reducer.backends.scratch import Scratch
from reducer.backends.spec import DEFAULT_BACKEND, DEFAULT_REFERENCE, Spec, parse_spec
from reducer.backends.templates import Templates, runs_like_us
from reducer.errors import InputError
from reducer.run.settings import Settings


@contextlib.contextmanager
def head_start(settings: Settings, *, own_process: bool = False) -> Iterator[Settings]:
    """The settings with their templates. On the way out, no process or temporary file is left.

    `own_process` says that nothing but the command has run in this process, or will.
    """
    if settings.templates:
        yield settings
        return
    with contextlib.closing(Scratch()) as scratch, contextlib.closing(Templates(scratch)) as made:
        specs = [] if settings.pool else list(_named_specs(settings))
        for spec in specs:
            if not (own_process and runs_like_us(spec)):
                made.prepare(spec)
            made.prepare(spec, filled=True)
        if own_process:
            _import_onnx_without_threads()
            made.copy_this_process()
            for spec in specs:
                made.prepare(spec)
        yield replace(settings, templates=made)


def _named_specs(settings: Settings) -> Iterator[Spec]:
    judged_otherwise = settings.check_command or settings.ask
    backend = None if judged_otherwise else settings.backend or DEFAULT_BACKEND
    for choice in (backend, settings.reference or DEFAULT_REFERENCE):
        if choice and not callable(choice):
            with contextlib.suppress(InputError):  # it is reported when its turn comes
                yield parse_spec(choice)


def _import_onnx_without_threads() -> None:
    """We multiply no matrices, and idle BLAS threads spin on the cores that the backends need."""
    unset = (variable := "OPENBLAS_NUM_THREADS") not in os.environ
    os.environ.setdefault(variable, "1")
    try:
        importlib.import_module("onnx")
    finally:
        if unset:
            del os.environ[variable]
