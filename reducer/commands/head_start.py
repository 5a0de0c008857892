"""Sets the backends importing on other cores, before our own imports. It must need none of them."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from reducer.commands.settings import BackendChoice, Settings
from reducer.errors import InputError
from reducer.workers.environment import WARM_FILLS
from reducer.workers.fork_server import ForkServer
from reducer.workers.scratch import Scratch
from reducer.workers.spec import DEFAULT_BACKEND, DEFAULT_REFERENCE, Spec, parse_spec


@contextlib.contextmanager
def head_start(settings: Settings, *, to_reduce: bool) -> Iterator[Settings]:
    """The settings with their fork server. On the way out, no process or temporary file is left."""
    with contextlib.closing(Scratch()) as scratch, contextlib.closing(ForkServer(scratch)) as made:
        backend, reference = _named_specs(settings) if not settings.workers else (None, None)
        for spec in filter(None, (backend, reference)):
            made.prepare(spec)
        if backend and to_reduce:
            for fill in WARM_FILLS[1:]:
                made.prepare(backend, fill)
        yield replace(settings, fork_server=made)


def _named_specs(settings: Settings) -> tuple[Spec | None, Spec | None]:
    def parsed(choice: BackendChoice | None) -> Spec | None:
        with contextlib.suppress(InputError):  # it is reported when its turn comes
            return parse_spec(choice) if choice and not callable(choice) else None
        return None

    judged_otherwise = settings.check_command or settings.ask
    backend = None if judged_otherwise else settings.backend or DEFAULT_BACKEND
    return parsed(backend), parsed(settings.reference or DEFAULT_REFERENCE)
