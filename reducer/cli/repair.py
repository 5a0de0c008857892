"""`onnx-reduce repair`: its display, and its last words."""

import argparse
from collections.abc import Iterator

from reducer.cli.display import display
from reducer.cli.invocation import Invocation
from reducer.cli.terminal import Line, Styled
from reducer.commands.repair import repair_model
from reducer.commands.repair_result import RepairResult
from reducer.commands.settings import Settings
from reducer.report.repair import KEPT_NODES, REPORT
from reducer.report.repair_text import choices, facts, headline, reasons
from reducer.search.events import Event, Phase

MOST_ITEMS = 8


def run(call: Invocation, options: argparse.Namespace, settings: Settings) -> int:
    with display(call, options) as show:

        def listen(event: Event) -> None:
            call.begun |= event in (Phase("confirm"), Phase("rank"))
            show(event)

        result = repair_model(settings, listen)
    if options.json:
        call.out.emit({"event": "result", "folder": str(result.folder), **result.record})
    else:
        call.out.say(*describe(result))
    return 0 if result.repaired else 1


def describe(result: RepairResult) -> Iterator[Line]:
    record = result.typed
    yield Styled(headline(record), "bold")
    if result.repaired:
        yield from _listed([f"{each.summary} {reasons(each)}" for each in record.changes])
        yield from ("", *facts(record))
    else:
        yield record.reason
        yield from ["", "What was tried:"] * bool(record.tried)
        yield from _listed(record.tried)
    yield from ("", *beside) if (beside := list(choices(record))) else ()
    yield from ("", *record.notes) if record.notes else ()
    if record.stopped:
        yield Styled(f"The search did not finish, as {record.stopped}; --resume goes on.", "yellow")
    yield ""
    yield f"Written to {result.model_path}" if result.repaired else "No model was written."
    if result.kept_nodes:
        yield f"The kept nodes, for other toolchains: {result.folder / KEPT_NODES}"


def _listed(items: list[str]) -> Iterator[Line]:
    yield from (f"- {item}" for item in items[:MOST_ITEMS])
    if items[MOST_ITEMS:]:
        yield f"- and {len(items) - MOST_ITEMS:,} more, which {REPORT} lists"
