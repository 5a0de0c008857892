"""`onnx-reduce triage`: its progress and its table."""

import argparse
import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from reducer.cli.exit_codes import BAD_INPUT, OWN_FAULT
from reducer.cli.invocation import Invocation
from reducer.cli.progress import note_line
from reducer.cli.terminal import Line, Screen, Styled, columns
from reducer.commands.settings import Settings
from reducer.report.spelling import counted
from reducer.search.events import Note
from reducer.triage.campaign import Campaign, Event, Planned
from reducer.triage.folder import MARKDOWN
from reducer.triage.markdown import why_no_zip
from reducer.triage.table import OTHERS, Table, spell_operators

MODELS_SHOWN = 5


def run(call: Invocation, options: argparse.Namespace, settings: Settings) -> int:
    out, err = call.out, call.err
    campaign = Campaign(settings, options.scheduler, _Progress(err, quiet=options.quiet))
    try:
        table = campaign.run()
    except KeyboardInterrupt:
        if campaign.table:
            _show(campaign.table, settings.folder, out, as_json=options.json)
            err.say("Finished work is kept. To go on, repeat the command.")
        raise
    _show(table, settings.folder, out, as_json=options.json)
    if len(table["untested"]) == table["models"]:
        return BAD_INPUT
    return 0 if table["bugs"] else OWN_FAULT if table["failed"] else 1


class _Progress:
    """A line for each model, which suits a log as well as a terminal."""

    def __init__(self, screen: Screen, *, quiet: bool) -> None:
        self._screen, self._quiet = screen, quiet
        self._jobs, self._done, self._started = 0, 0, 0.0

    def __call__(self, event: Event) -> None:
        if isinstance(event, Note):
            self._screen.say(note_line(event))
        elif self._quiet:
            return
        elif isinstance(event, Planned):
            self._jobs, self._started = event.jobs, time.monotonic()
            self._screen.say(f"{counted(event.models, 'model')} found, {event.jobs:,} to do.")
        else:
            self._done += 1
            said: str = event.result.status
            if record := event.result.record:
                nodes = counted(record.nodes_after, "node")
                said = f"{record.kind}, {record.nodes_before:,} -> {nodes}"
            place = f"{self._done:>{len(str(self._jobs))}}/{self._jobs}"
            so_far = f"{counted(event.bugs, 'bug')}{self._time_left()}"
            self._screen.say(f"[{place}] {event.model}: {said} ({so_far})")

    def _time_left(self) -> str:
        seconds = (time.monotonic() - self._started) / self._done * (self._jobs - self._done)
        return f", about {seconds / 60:.0f} min left" if seconds >= 60 else ""


def _show(table: Table, folder: Path, screen: Screen, *, as_json: bool) -> None:
    screen.say(*[json.dumps(table)] if as_json else _lines(table, folder))


def _lines(table: Table, folder: Path) -> Iterator[Line]:
    bugs = table["bugs"]
    headline = f"{counted(len(bugs), 'distinct bug')} in {counted(table['models'], 'model')}"
    yield Styled(headline, "bold")
    for bug in bugs:
        members = [each["model"] for each in bug["members"]]
        form = f"{counted(bug['nodes'], 'node')} ({spell_operators(bug['operators'])})"
        place = folder / (bug["zip"] or f"{bug['name']} ({why_no_zip(bug)})")
        yield from ("", Styled(f"{place}: {bug['kind']} in {form}", "bold"))
        yield f"  {bug['cause'] or bug['symptom']}"
        shown = ", ".join(members[:MODELS_SHOWN])
        yield f"  {counted(len(members), 'model')}: {shown}{_more(members, ' ')}"
    for status, heading in OTHERS.items():
        if models := table[status]:
            yield from ("", Styled(f"{heading}: {counted(len(models), 'model')}", "bold"))
            yield from columns(
                [(e["model"], e["detail"].partition("\n")[0]) for e in models[:MODELS_SHOWN]]
            )
            yield from filter(None, [_more(models, "  ")])
    yield from ("", f"The whole table: {folder / MARKDOWN}")


def _more(items: Sequence[object], lead: str) -> str:
    left_out = len(items) - MODELS_SHOWN
    return f"{lead}and {left_out:,} more" if left_out > 0 else ""
