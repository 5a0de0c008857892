"""Picks how the events of a run are shown."""

import argparse
import contextlib
from collections.abc import Iterator

from reducer.cli.invocation import Invocation
from reducer.cli.json_lines import JsonLines
from reducer.cli.live import live_view
from reducer.cli.progress import PlainProgress
from reducer.search.events import Confirmed, Event, Listener, Phase


@contextlib.contextmanager
def display(call: Invocation, options: argparse.Namespace) -> Iterator[Listener]:
    quiet, verbose = options.quiet, options.verbose
    step, manual = getattr(options, "step", False), getattr(options, "manual", False)
    if options.json:
        yield JsonLines(call.out, quiet, verbose)
    elif call.err.is_plain or quiet or verbose or step or manual:
        yield PlainProgress(call.err, quiet, verbose, steps=not step)
    else:
        with live_view(call.err) as view:
            yield view


def following(call: Invocation, show: Listener) -> Listener:
    """Notes how far a reduction has come, for the last words if it is stopped."""

    def listen(event: Event) -> None:
        call.begun |= event == Phase("confirm")
        call.confirmed |= isinstance(event, Confirmed) or event == Phase("bisect")
        show(event)

    return listen
