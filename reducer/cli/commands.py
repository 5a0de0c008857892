"""Each of the command's jobs, wired to a display. `main` imports it after the head start."""

import argparse
import contextlib
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial

from reducer.cli import bisect, repair, summary, tables
from reducer.cli.invocation import Invocation
from reducer.cli.json_lines import JsonLines
from reducer.cli.live import live_view
from reducer.cli.manual import Interview
from reducer.cli.progress import PlainProgress
from reducer.cli.script_command import script_command
from reducer.cli.step import take_steps
from reducer.cli.terminal import shell_line
from reducer.cli.triage import triage
from reducer.commands.availability import survey_backends
from reducer.commands.bisect import bisect_releases
from reducer.commands.check import compare_backends
from reducer.commands.reduce import reduce_model
from reducer.commands.repair import repair_model
from reducer.commands.search_loop import Steer
from reducer.commands.settings import Settings
from reducer.report.spelling import in_bytes
from reducer.search.events import Confirmed, Event, Listener, Phase
from reducer.workers.releases import CACHE_PARTS, cache_folder, cached_bytes, cached_environments


def run(call: Invocation, options: argparse.Namespace, settings: Settings | None) -> int:
    if settings is None:
        return _backends(call, options)
    jobs = {
        "reduce": _reduce,
        "check": _check,
        "repair": _repair,
        "bisect": _bisect,
        "triage": triage,
    }
    return jobs[options.job](call, options, settings)


def _backends(call: Invocation, options: argparse.Namespace) -> int:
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


def _check(call: Invocation, options: argparse.Namespace, settings: Settings) -> int:
    with _display(call, options) as listener:
        comparison = compare_backends(settings, listener)
    if options.json:
        call.out.emit({"event": "result", "agrees": comparison.agrees, **asdict(comparison)})
    else:
        call.out.say(*tables.comparison(comparison))
    return 0 if comparison.agrees else 1


def _reduce(call: Invocation, options: argparse.Namespace, settings: Settings) -> int:
    if {"--resume", "--overwrite"}.intersection(settings.check_command[-1:]):
        stray = settings.check_command[-1]
        call.err.say(f"warning: {stray} goes to the check command. If it is ours, put it first.")
    with contextlib.ExitStack() as stack:
        steer: Steer | None = partial(take_steps, out=call.out) if options.step else None
        if options.manual:
            interview = Interview(settings.folder, call.out)
            stack.callback(interview.close)
            settings, steer = replace(settings, ask=interview.ask), interview.steer
        listen = _following(call, stack.enter_context(_display(call, options)))
        results = reduce_model(settings, listen, steer, each=options.all)
    for number, result in enumerate(results):
        if options.json:
            call.out.emit({"event": "result", "folder": str(result.folder), **result.record})
        else:
            command = script_command(settings.backend, result, settings.transforms)
            call.out.say(*[""] * bool(number), *summary.describe(result, command))
    return 0 if any(result.status == "reduced" for result in results) else 1


def _bisect(call: Invocation, options: argparse.Namespace, settings: Settings) -> int:
    with _display(call, options) as show:
        result = bisect_releases(settings, _following(call, show))
    if options.json:
        call.out.emit({"event": "result", "folder": str(result.folder), **bisect.record(result)})
    else:
        call.out.say(*bisect.describe(result, settings))
    return 0 if "bisection" in result.record else 1


def _following(call: Invocation, show: Listener) -> Listener:
    """Notes how far a reduction has come, for the last words if it is stopped."""

    def listen(event: Event) -> None:
        call.begun |= event == Phase("confirm")
        call.confirmed |= isinstance(event, Confirmed) or event == Phase("bisect")
        show(event)

    return listen


def _repair(call: Invocation, options: argparse.Namespace, settings: Settings) -> int:
    with _display(call, options) as show:

        def listen(event: Event) -> None:
            call.begun |= event in (Phase("confirm"), Phase("rank"))
            show(event)

        result = repair_model(settings, listen)
    if options.json:
        call.out.emit({"event": "result", "folder": str(result.folder), **result.record})
    else:
        call.out.say(*repair.describe(result))
    return 0 if result.repaired else 1


@contextlib.contextmanager
def _display(call: Invocation, options: argparse.Namespace) -> Iterator[Listener]:
    quiet, verbose = options.quiet, options.verbose
    step, manual = getattr(options, "step", False), getattr(options, "manual", False)
    if options.json:
        yield JsonLines(call.out, quiet, verbose)
    elif call.err.is_plain or quiet or verbose or step or manual:
        yield PlainProgress(call.err, quiet, verbose, steps=not step)
    else:
        with live_view(call.err) as view:
            yield view
