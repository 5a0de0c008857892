"""`onnx-reduce bisect`: its display, and its last words."""

import argparse
from collections.abc import Iterator
from typing import Any

from reducer.cli import summary
from reducer.cli.display import display, following
from reducer.cli.invocation import Invocation
from reducer.cli.script_command import script_command
from reducer.cli.terminal import Line, Styled, columns
from reducer.commands.bisect import bisect_releases
from reducer.commands.result import Result
from reducer.commands.settings import Settings
from reducer.report.releases import rows
from reducer.report.result import Reduced
from reducer.report.spelling import clipped

LONGEST_REMARK = 160  # result.json has the rest


def run(call: Invocation, options: argparse.Namespace, settings: Settings) -> int:
    with display(call, options) as show:
        result = bisect_releases(settings, following(call, show))
    if options.json:
        call.out.emit({"event": "result", "folder": str(result.folder), **record(result)})
    else:
        call.out.say(*describe(result, settings))
    return 0 if "bisection" in result.record else 1


def record(result: Result) -> dict[str, Any]:
    """With the bounds, also where there was nothing to search for."""
    return dict.fromkeys(("last_good", "first_bad", "first_fixed")) | dict(result.record)


def describe(result: Result, settings: Settings) -> Iterator[Line]:
    yield from summary.describe(result, script_command(settings.backend, result))
    yield ""
    if not (isinstance(result.typed, Reduced) and (found := result.typed.bisection)):
        yield "No releases were searched, as that needs one with a bug. Name one with version=."
        return
    yield f"The releases of {found.package}:"
    yield from columns([(*row[:2], clipped(row[2], LONGEST_REMARK)) for row in rows(found)])
    yield ""
    yield Styled(found.summary, "bold")
