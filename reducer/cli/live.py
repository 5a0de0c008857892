"""The live view: a few lines that are redrawn in place, and are gone when the run ends."""

import contextlib
import time
from collections.abc import Iterator

from rich.console import Group, OverflowMethod
from rich.live import Live
from rich.text import Text

from reducer.cli.drawing import GLYPHS, draw, wrong_nodes
from reducer.cli.progress import PHASES, note_line
from reducer.cli.terminal import Line, Screen, Styled
from reducer.graph.case import Case
from reducer.graph.dataflow import Dataflow
from reducer.oracle.failure import Failure
from reducer.report.spelling import counted, in_bytes, printable
from reducer.search.events import Attempted, Confirmed, Event, Listener, Note, Phase, Tried

REDRAWS_PER_SECOND = 4
MOST_NODES_DRAWN = 16
LINES_BESIDE_GRAPH = 8
HISTORY_CELLS = 32
_BARS = "▁▂▃▄▅▆▇█"


@contextlib.contextmanager
def live_view(screen: Screen) -> Iterator[Listener]:
    view = LiveView(screen)
    live = Live(
        get_renderable=view.render,
        console=screen.console,
        refresh_per_second=REDRAWS_PER_SECOND,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    try:
        live.start(refresh=True)
        yield view
    finally:
        with contextlib.suppress(OSError):  # the terminal may be gone
            live.stop()


class LiveView:
    """Events arrive on the search's thread; `render` runs on another, and only reads."""

    def __init__(self, screen: Screen) -> None:
        self._screen, self._started = screen, time.monotonic()
        self._unicode = screen.can_encode(GLYPHS + _BARS)
        self._phase, self._pass, self._latest = "load", "", ""
        self._sizes: list[tuple[int, int]] = []
        """Nodes and bytes, at the start and after each success."""
        self._counts: list[tuple[float, int]] = []
        """The time and the number of checks, at the first candidate and at the latest."""
        self._graph: tuple[Dataflow, dict[str, str]] | None = None

    def __call__(self, event: Event) -> None:
        match event:
            case Phase(name):
                self._phase = name
            case Note():
                self._screen.say(note_line(event))
            case Confirmed(case, failure):
                self._screen.say(f"It fails ({failure.kind}): {failure}")
                self._sizes = []
                self._show(case, failure)
            case Attempted(summary, outcome, adopted, checks):
                self._sizes, self._graph = [], None
                self._counts = [*self._counts[:1], (time.monotonic(), checks)]
                if adopted or not self._latest:
                    self._latest = f"{summary}: {outcome}"
            case Tried():
                self._pass = event.pass_name
                self._counts = [*self._counts[:1], (time.monotonic(), event.checks)]
                if event.verdict.signature:
                    self._latest = event.summary
                    self._show(event.best, event.verdict.signature.failure)

    def render(self) -> Group:
        width, height = self._screen.console.size
        lines = list(self._status())
        if (graph := self._graph) and len(graph[0].operations) <= height - LINES_BESIDE_GRAPH:
            lines += ["", *draw(*graph, most=MOST_NODES_DRAWN, width=width, unicode=self._unicode)]
        styled = (Styled(line, "") if isinstance(line, str) else line for line in lines)
        overflow: OverflowMethod = "ellipsis" if self._unicode else "crop"
        return Group(
            *(
                Text(printable(text), style, no_wrap=True, overflow=overflow)
                for text, style in styled
            )
        )

    def _show(self, case: Case, failure: Failure) -> None:
        self._sizes = [*self._sizes, (case.nodes, case.bytes)]
        flow = Dataflow(case.model.graph) if case.nodes <= MOST_NODES_DRAWN else None
        self._graph = (flow, wrong_nodes(flow, failure)) if flow else None

    def _status(self) -> Iterator[Line]:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        doing = PHASES.get(self._phase, self._phase)
        if self._phase == "reduce" and self._pass:
            doing += f": {self._pass}"
        yield Styled(f"{doing:<44}{minutes // 60}:{minutes % 60:02}:{seconds:02}", "bold cyan")
        if sizes := self._sizes:
            nodes, weights = zip(*sizes, strict=True)
            arrow = "→" if self._unicode else "->"
            for label, values, spell in (
                ("nodes", nodes, "{:,}".format),
                ("size", weights, in_bytes),
            ):
                change = f"{spell(values[0])} {arrow} {spell(values[-1])}"
                yield f"  {label:<8}{change:<24}{_falling(values) if self._unicode else ''}"
        if counts := self._counts:
            (first_time, first), (last_time, last) = counts[0], counts[-1]
            yield f"  checks  {last:<24,}{_rate(last - first, last_time - first_time)}"
        if self._latest:
            yield Styled(f"  latest  {self._latest}", "dim")


def _falling(values: tuple[int, ...]) -> str:
    """Bars on a logarithmic scale, since a reduction spans orders of magnitude."""
    count, top = min(len(values), HISTORY_CELLS), max(values).bit_length() or 1
    sampled = (values[at * (len(values) - 1) // max(count - 1, 1)] for at in range(count))
    return "".join(_BARS[(len(_BARS) - 1) * each.bit_length() // top] for each in sampled)


def _rate(checks: int, seconds: float) -> str:
    if not (checks and seconds):
        return ""
    if checks >= seconds:
        return f"{checks / seconds:.1f} a second"
    return f"one every {counted(round(seconds / checks), 'second')}"
