"""The last words of `onnx-reduce bisect`, made from its record alone."""

from collections.abc import Iterator
from typing import Any

from reducer.cli import summary
from reducer.cli.script_command import script_command
from reducer.cli.terminal import Line, Styled, columns
from reducer.commands.result import Result
from reducer.commands.settings import Settings
from reducer.report.releases import rows
from reducer.report.result import Reduced
from reducer.report.spelling import clipped

LONGEST_REMARK = 160  # result.json has the rest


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
