"""Sets the backends importing on other cores, before our own imports. It must need none of them."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from reducer.commands.settings import BackendChoice, PathLike, Settings
from reducer.errors import InputError
from reducer.workers.environment import WARM_FILLS
from reducer.workers.fork_server import ForkServer
from reducer.workers.scratch import Scratch
from reducer.workers.spec import DEFAULT_REFERENCE, Spec, parse_spec
from reducer.workers.transform_spec import default_backend, parse_transform, parts_of


@contextlib.contextmanager
def head_start(settings: Settings, *, to_reduce: bool) -> Iterator[Settings]:
    """The settings with their fork server. On the way out, no process or temporary file is left."""
    with contextlib.closing(Scratch()) as scratch, contextlib.closing(ForkServer(scratch)) as made:
        under_test, reference = _named_specs(settings) if not settings.workers else ([], [])
        for spec in (*under_test, *reference):
            made.prepare(spec)
        for fill in WARM_FILLS[1:] if to_reduce else ():
            for spec in under_test:
                made.prepare(spec, fill)
        yield replace(settings, fork_server=made)


def _named_specs(settings: Settings) -> tuple[list[Spec], list[Spec]]:
    def parsed(choice: BackendChoice | None, parse: Callable[[PathLike], Spec]) -> list[Spec]:
        with contextlib.suppress(InputError):  # it is reported when its turn comes
            return [parse(choice)] if choice and not callable(choice) else []
        return []

    def parts(choice: BackendChoice | None) -> list[Spec]:
        return [part for spec in parsed(choice, parse_spec) for part in parts_of(spec)]

    transforms = [spec for each in settings.transforms for spec in parsed(each, parse_transform)]
    judged_otherwise = settings.check_command or settings.ask
    backend = (
        None if judged_otherwise else settings.backend or default_backend(settings.is_rewritten)
    )
    return [*transforms, *parts(backend)], parts(settings.reference or DEFAULT_REFERENCE)
