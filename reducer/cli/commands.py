"""Each of the command's jobs, wired to the API and to a display. Heavy imports wait for parsing."""

import argparse
import contextlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from reducer import api
from reducer.cli import arguments, summary, tables
from reducer.cli.terminal import Screen

if TYPE_CHECKING:
    from reducer.search.events import Event, Listener


@dataclass
class Invocation:
    """One use of the command, and as much of its progress as its last words need."""

    argv: list[str]
    out: Screen
    err: Screen
    json: bool = False
    folder: Path | None = None
    """Where a reduction writes."""
    begun: bool = False
    """The folder holds this run's state for --resume."""
    confirmed: bool = False
    """A case in the folder is this run's, and not an earlier one's."""

    def best_nodes(self) -> int | None:
        from reducer.report.folder import stored_result

        record = stored_result(self.folder) if self.folder and self.confirmed else None
        return record["nodes_after"] if record and record["status"] == "reduced" else None


def run_command(call: Invocation) -> int:
    job, rest = call.argv[:1], call.argv[1:]
    if job == ["triage"]:
        from reducer.cli import triage

        return triage.main(rest)
    if job == ["backends"]:
        return _backends(call, arguments.parse_backends(rest))
    if job == ["check"]:
        return _check(call, arguments.parse_check(rest))
    return _reduce(call, arguments.parse_reduce(call.argv))


def _backends(call: Invocation, options: argparse.Namespace) -> int:
    from reducer.run.availability import survey_backends

    found = survey_backends()
    lines = [json.dumps(asdict(each)) for each in found] if options.json else tables.backends(found)
    call.out.say(*lines)
    return 0


def _check(call: Invocation, options: argparse.Namespace) -> int:
    call.json = options.json
    settings = arguments.settings_from(options)
    with _display(call, options) as listener:
        comparison = api.run_check(settings, listener)
    if options.json:
        from reducer.cli.json_lines import json_line

        call.out.say(json_line("result", {"agrees": comparison.agrees, **asdict(comparison)}))
    else:
        call.out.say(*tables.comparison(comparison))
    return 0 if comparison.agrees else 1


def _reduce(call: Invocation, options: argparse.Namespace) -> int:
    call.json = options.json
    settings = arguments.settings_from(options)
    call.folder, call.confirmed = settings.folder, settings.resume
    if {"--resume", "--overwrite"}.intersection(settings.check_command[-1:]):
        stray = settings.check_command[-1]
        call.err.say(f"warning: {stray} goes to the check command. If it is ours, put it first.")
    with contextlib.ExitStack() as stack:
        listener, steer = stack.enter_context(_display(call, options)), None
        results = api.run_reduce(settings, listener, steer, each=options.all)
    for number, result in enumerate(results):
        if options.json:
            from reducer.cli.json_lines import json_line

            call.out.say(json_line("result", {"folder": str(result.folder), **result.record}))
        else:
            call.out.say(*[""] * bool(number), *summary.describe(result))
    return 0 if any(result.status == "reduced" for result in results) else 1


@contextlib.contextmanager
def _display(call: Invocation, options: argparse.Namespace) -> Iterator["Listener"]:
    from reducer.cli.json_lines import JsonLines
    from reducer.cli.progress import PlainProgress
    from reducer.search.events import Confirmed, Phase

    show: Listener = PlainProgress(call.err, quiet=options.quiet, verbose=options.verbose)
    if options.json:
        show = JsonLines(call.out, quiet=options.quiet, verbose=options.verbose)

    def listen(event: "Event") -> None:
        call.begun |= event == Phase("confirm")
        call.confirmed |= isinstance(event, Confirmed)
        show(event)

    yield listen
