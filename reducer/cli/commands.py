"""Each of the command's jobs, wired to the API and to a display. Heavy imports wait for parsing."""

import argparse
import contextlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from reducer import api
from reducer.cli import arguments, summary, tables
from reducer.cli.script_command import script_command
from reducer.cli.terminal import Screen, shell_line
from reducer.commands.settings import Settings
from reducer.report.spelling import in_bytes
from reducer.workers.releases import CACHE_PARTS, cache_folder, cached_bytes, cached_environments

if TYPE_CHECKING:
    from reducer.commands.search_loop import Steer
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

    def following(self, show: "Listener") -> "Listener":
        from reducer.search.events import Confirmed, Phase

        def listen(event: "Event") -> None:
            self.begun |= event == Phase("confirm")
            self.confirmed |= isinstance(event, Confirmed)
            show(event)

        return listen

    def saved_cases(self) -> dict[Path, int]:
        """How many nodes the best case has, by folder: --all makes several."""
        if not (self.folder and self.confirmed):
            return {}
        from reducer.report.folder import stored_result

        folders = [self.folder, *sorted(self.folder.glob("failure-*"))]
        records = {folder: stored_result(folder) for folder in folders}
        return {at: each.nodes_after for at, each in records.items() if each and each.kind}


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
    from reducer.commands.availability import survey_backends

    found = survey_backends()
    if options.json:
        for each in found:
            call.out.emit({**asdict(each), "cache": str(cache_folder())})
    else:
        call.out.say(*tables.backends(found), "", *_cache())
    return 0


def _cache() -> list[str]:
    folder, names = cache_folder(), [each.name for each in cached_environments()]
    if not (size := cached_bytes()):
        return [f"Releases that version= fetches will be kept in {folder}."]
    return [
        f"Fetched releases take {in_bytes(size)} in {folder}:",
        *(f"  {name}" for name in names),
        "To clear them, while no run is using one:",
        "  " + shell_line(["rm", "-rf", *(str(folder / part) for part in CACHE_PARTS)]),
    ]


def _check(call: Invocation, options: argparse.Namespace) -> int:
    call.json = options.json
    settings = arguments.settings_from(options)
    with _started(call, settings) as settings, _display(call, options) as listener:
        comparison = api.run_check(settings, listener)
    if options.json:
        call.out.emit({"event": "result", "agrees": comparison.agrees, **asdict(comparison)})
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
        settings = stack.enter_context(_started(call, settings))
        steer: Steer | None = None
        if options.step:
            from reducer.cli.step import take_steps

            steer = partial(take_steps, out=call.out)
        elif options.manual:
            from reducer.cli.manual import Interview

            interview = stack.enter_context(contextlib.closing(Interview(call.folder, call.out)))
            settings, steer = replace(settings, ask=interview.ask), interview.steer
        listener = call.following(stack.enter_context(_display(call, options)))
        results = api.run_reduce(settings, listener, steer, each=options.all)
    for number, result in enumerate(results):
        if options.json:
            call.out.emit({"event": "result", "folder": str(result.folder), **result.record})
        else:
            command = script_command(settings.backend, result)
            call.out.say(*[""] * bool(number), *summary.describe(result, command))
    return 0 if any(result.status == "reduced" for result in results) else 1


def _started(call: Invocation, settings: Settings) -> contextlib.AbstractContextManager[Settings]:
    from reducer.commands.head_start import head_start

    return head_start(settings, to_reduce=call.folder is not None)


@contextlib.contextmanager
def _display(call: Invocation, options: argparse.Namespace) -> Iterator["Listener"]:
    from reducer.cli.json_lines import JsonLines
    from reducer.cli.progress import PlainProgress

    quiet, verbose = options.quiet, options.verbose
    step, manual = getattr(options, "step", False), getattr(options, "manual", False)
    if options.json:
        yield JsonLines(call.out, quiet, verbose)
    elif call.err.is_plain or quiet or verbose or step or manual:
        yield PlainProgress(call.err, quiet, verbose, steps=not step)
    else:
        from reducer.cli.live import live_view

        with live_view(call.err) as view:
            yield view
