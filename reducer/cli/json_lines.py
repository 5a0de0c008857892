"""`--json`: an event per line. docs/reference/usage.md describes them."""

from dataclasses import asdict, dataclass
from typing import Any

from reducer.cli.terminal import Screen
from reducer.graph.case import Case
from reducer.search.events import Attempted, BackendOutput, Confirmed, Event, Note, Phase, Tried


@dataclass(frozen=True)
class JsonLines:
    screen: Screen
    quiet: bool = False
    verbose: bool = False

    def __call__(self, event: Event) -> None:
        if isinstance(event, BackendOutput) and not self.verbose:
            return
        if not self.quiet or (isinstance(event, Note) and event.warning):
            name, details = _described(event)
            self.screen.emit({"event": name, **details})


def _described(event: Event) -> tuple[str, dict[str, Any]]:
    match event:
        case Phase(name):
            return "phase", {"name": name}
        case Note(text, warning):
            return "warning" if warning else "note", {"text": text}
        case BackendOutput(text):
            return "backend_output", {"text": text}
        case Confirmed(case, failure):
            return "confirmed", {"kind": failure.kind, "failure": str(failure), **_size(case)}
        case Attempted():
            return "attempted", asdict(event)
        case Tried():
            return "tried", {
                "pass": event.pass_name,
                "edit": event.summary,
                "verdict": event.verdict.answer.value,
                "reason": event.verdict.reason,
                "adopted": event.adopted,
                "checks": event.checks,
                **_size(event.best),
            }


def _size(case: Case) -> dict[str, int]:
    return {"nodes": case.nodes, "bytes": case.bytes}
