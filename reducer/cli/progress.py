"""Progress as plain lines, for a pipe, a log or a terminal that asks for no more."""

import re
from dataclasses import dataclass

from reducer.cli.terminal import Line, Screen, Styled
from reducer.graph.case import Case
from reducer.report.spelling import counted, in_bytes
from reducer.search.events import Attempted, BackendOutput, Confirmed, Event, Note, Phase, Tried

PHASES = {
    "load": "Reading the model",
    "confirm": "Looking for a failure",
    "locate": "Locating the failure",
    "match": "Matching the two models' tensors",
    "reduce": "Reducing",
    "rank": "Ranking the nodes by their error",
    "repair": "Searching for a repair",
    "verify": "Verifying the written files",
    "explain": "Looking for the cause",
    "report": "Writing the report",
    "bisect": "Searching the releases",
}
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


def size_of(case: Case) -> str:
    return f"{counted(case.nodes, 'node')}, {in_bytes(case.bytes)}"


def note_line(note: Note) -> Line:
    return Styled(f"warning: {note.text}", "yellow") if note.warning else note.text


@dataclass
class PlainProgress:
    screen: Screen
    quiet: bool = False
    verbose: bool = False
    steps: bool = True
    """Off where a prompt reports the search itself."""
    _phase: str = ""

    def __call__(self, event: Event) -> None:
        if not self.quiet or (isinstance(event, Note) and event.warning):
            self.screen.say(*self._lines(event))

    def _lines(self, event: Event) -> list[Line]:
        match event:
            case Note():
                return [note_line(event)]
            # The search announces "reduce" before it locates, and again after.
            case Phase(name) if name != self._phase and name != "reduce":
                self._phase = name
                return [Styled(f"{PHASES.get(name, name)}...", "dim")]
            case Confirmed(case, failure):
                return [f"It fails ({failure.kind}): {failure}", f"Reducing {size_of(case)}"]
            case Tried() if self.steps and (event.adopted or self.verbose):
                outcome = size_of(event.best) if event.adopted else event.verdict
                line = f"[{event.checks:>4}] {event.pass_name}: {event.summary} -> {outcome}"
                return [Styled(line, "" if event.adopted else "dim")]
            case Attempted(summary, result, adopted, checks) if adopted or self.verbose:
                return [Styled(f"[{checks:>4}] {summary} -> {result}", "" if adopted else "dim")]
            case BackendOutput(text) if self.verbose:
                said = _COLOURS.sub("", text).expandtabs().splitlines()
                return [Styled(f"  | {line}", "dim") for line in said]
        return []
