"""Sets the backends importing on other cores, before our own imports. It must need none of them."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from reducer.backends.scratch import Scratch
from reducer.backends.spec import DEFAULT_BACKEND, DEFAULT_REFERENCE, Spec, parse_spec
from reducer.backends.templates import Templates
from reducer.errors import InputError
from reducer.run.settings import Settings


@contextlib.contextmanager
def head_start(settings: Settings) -> Iterator[Settings]:
    """The settings with their templates. On the way out, no process or temporary file is left."""
    if settings.templates:
        yield settings
        return
    with contextlib.closing(Scratch()) as scratch, contextlib.closing(Templates(scratch)) as made:
        if not settings.pool:
            for filled in (False, True):
                for spec in _named_specs(settings):
                    made.prepare(spec, filled=filled)
        yield replace(settings, templates=made)


def _named_specs(settings: Settings) -> Iterator[Spec]:
    judged_otherwise = settings.check_command or settings.ask
    backend = None if judged_otherwise else settings.backend or DEFAULT_BACKEND
    for choice in (backend, settings.reference or DEFAULT_REFERENCE):
        if choice and not callable(choice):
            with contextlib.suppress(InputError):  # it is reported when its turn comes
                yield parse_spec(choice)
