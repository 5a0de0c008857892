"""`onnx-reduce triage`: its arguments, its progress and its table."""

import argparse
import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from reducer.cli import arguments
from reducer.cli.exit_codes import OWN_FAULT
from reducer.cli.terminal import Line, Screen, Styled, columns, standard_screens
from reducer.report.spelling import counted

if TYPE_CHECKING:
    from reducer.triage.campaign import Event
    from reducer.triage.table import Table

MODELS_SHOWN = 5
_EPILOG = """\
A second run with the same -o does only what is new, changed or unfinished.

exit codes:
  0 a bug was found    1 none was    2 bad usage or input
  70 none was, but a job failed      130 Ctrl-C    143 SIGTERM"""


def main(argv: Sequence[str]) -> int:
    options = _parse(argv)
    settings = arguments.settings_from(options)
    out, err = standard_screens()

    from reducer.triage.campaign import Campaign

    campaign = Campaign(settings, options.scheduler, _Progress(err, quiet=options.quiet))
    try:
        table = campaign.run()
    except KeyboardInterrupt:
        if campaign.table:
            _show(campaign.table, settings.folder, out, as_json=options.json)
            err.say("Finished work is kept. To go on, repeat the command.")
        raise
    _show(table, settings.folder, out, as_json=options.json)
    return 0 if table["bugs"] else OWN_FAULT if table["failed"] else 1


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    about = "Check and reduce every model under a folder, and write one bundle and one zip\n"
    usage = "%(prog)s FOLDER [--backend SPEC] [-o OUT] [options]"
    parser = arguments.Parser("triage", usage, about + "for each distinct bug.", _EPILOG)
    parser.add_argument("model", metavar="FOLDER", help="models, with inputs beside them or none")
    parser.set_defaults(shapes=None, ranges=None)
    arguments.add_sides(parser)
    add = arguments.add_failure_rules(parser).add_argument
    add("--seed", type=int, metavar="N", help="for generated inputs (default 0)")

    add = parser.add_argument_group("the result").add_argument
    add("-o", "--output", metavar="OUT", help="the output folder (default FOLDER-triage)")
    add("--anonymize", action="store_true", help="in the bundles, rename everything")
    arguments.add_search_bounds(parser, "the search, for each model")

    add = parser.add_argument_group("where the work is done").add_argument
    add("-j", "--jobs", type=int, metavar="N", help="models at a time (default: by the machine)")
    add("--scheduler", metavar="ADDRESS", help="on this Dask cluster, such as tcp://HOST:8786")

    add = parser.add_argument_group("what is shown").add_argument
    add("--quiet", action="store_true", help="no progress: only warnings and the table")
    add("--json", action="store_true", help="print the table as triage.json has it")
    options = parser.parse_args(argv)
    options.output = options.output or f"{Path(options.model).resolve().name}-triage"
    return options


class _Progress:
    """A line for each model, which suits a log as well as a terminal."""

    def __init__(self, screen: Screen, *, quiet: bool) -> None:
        self._screen, self._quiet = screen, quiet
        self._jobs, self._done, self._started = 0, 0, 0.0

    def __call__(self, event: "Event") -> None:
        from reducer.cli.progress import note_line
        from reducer.search.events import Note
        from reducer.triage.campaign import Planned

        if isinstance(event, Note):
            self._screen.say(note_line(event))
        elif self._quiet:
            return
        elif isinstance(event, Planned):
            self._jobs, self._started = event.jobs, time.monotonic()
            self._screen.say(f"{counted(event.models, 'model')} found, {event.jobs:,} to do.")
        else:
            self._done += 1
            said: str = event.outcome.status
            if record := event.outcome.record:
                nodes = counted(record.nodes_after, "node")
                said = f"{record.kind}, {record.nodes_before:,} -> {nodes}"
            place = f"{self._done:>{len(str(self._jobs))}}/{self._jobs}"
            so_far = f"{counted(event.bugs, 'bug')}{self._time_left()}"
            self._screen.say(f"[{place}] {event.model}: {said} ({so_far})")

    def _time_left(self) -> str:
        seconds = (time.monotonic() - self._started) / self._done * (self._jobs - self._done)
        return f", about {seconds / 60:.0f} min left" if seconds >= 60 else ""


def _show(table: "Table", folder: Path, screen: Screen, *, as_json: bool) -> None:
    screen.say(*[json.dumps(table)] if as_json else _lines(table, folder))


def _lines(table: "Table", folder: Path) -> Iterator[Line]:
    from reducer.triage.folder import MARKDOWN
    from reducer.triage.table import OTHERS, spell_operators

    bugs = table["bugs"]
    headline = f"{counted(len(bugs), 'distinct bug')} in {counted(table['models'], 'model')}"
    yield Styled(headline, "bold")
    for bug in bugs:
        members = [each["model"] for each in bug["members"]]
        form = f"{counted(bug['nodes'], 'node')} ({spell_operators(bug['operators'])})"
        place = folder / (bug["zip"] or f"{bug['name']} (not anonymized, so no zip)")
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
