"""A graph for the terminal: a node per line, with its edges in lanes beside it, as git log does."""

from collections.abc import Mapping, Sequence

from onnx import NodeProto
from rich.cells import cell_len

from reducer.cli.terminal import Line, Styled
from reducer.graph.dataflow import Dataflow
from reducer.oracle.failure import Failure
from reducer.report.spelling import counted, printable

GLYPHS = "●✗│─├┤┼╰╯┴…←"
_ASCII = str.maketrans(GLYPHS, "oX|-+++`'+~<")


def wrong_nodes(flow: Dataflow, failure: Failure, focus: Sequence[str] = ()) -> dict[str, str]:
    """What to say beside each node that is known to be at fault, the most telling first."""
    if failure.fault:
        named = [name for name in focus if name in flow.nodes]
        blamed = [name for name in flow.operations if flow.nodes[name].op_type in failure.blamed]
        return dict.fromkeys(named or blamed, "blamed")
    marks = {name: "seen wrong" for name in focus[:1] if name in flow.cone(failure.outputs)}
    ends = (flow.producer[name] for name in failure.outputs if name in flow.producer)
    return marks | dict.fromkeys(ends, "wrong output")


def draw(
    flow: Dataflow,
    marks: Mapping[str, str],
    *,
    most: int,
    width: int | None = None,
    centre: str = "",
    pinned: frozenset[str] = frozenset(),
    unicode: bool = True,
) -> list[Line]:
    """At most `most` nodes: those nearest to `centre`, or else to the first that is marked."""
    shown, footer = flow.operations, list[Line]()
    if len(shown) > most:
        centre = next(name for name in (centre, *marks, shown[-1]) if name in flow.digraph)
        shown = flow.nearest(centre, most)
        hidden = counted(len(flow.operations) - len(shown), "more node")
        footer.append(Styled(f"({hidden}, further away)", "dim"))
    lanes = _lanes(flow, shown, marks)
    remarks = [
        (f"  ← {marks[name]}" if name in marks else "") + "  (kept)" * (name in pinned)
        for name in shown
    ]
    gutter = max(map(len, lanes), default=0) + 1
    rooms = [width and width - gutter - len(remark) for remark in remarks]
    labels = _labels([flow.nodes[name] for name in shown], rooms)
    rows = (
        "".join((a.ljust(gutter), b, c)) for a, b, c in zip(lanes, labels, remarks, strict=True)
    )
    return [
        *(
            Styled(row if unicode else row.translate(_ASCII), "bold red" if name in marks else "")
            for row, name in zip(rows, shown, strict=True)
        ),
        *footer,
    ]


def formula(node: NodeProto) -> str:
    return f"{', '.join(node.output)} = {node.op_type}({', '.join(node.input)})"


def _lanes(flow: Dataflow, shown: Sequence[str], marks: Mapping[str, str]) -> list[str]:
    """A lane runs down from a node to the last of its readers."""
    row_of = {name: row for row, name in enumerate(shown)}
    last_reader = {
        name: max((row_of.get(reader, -1) for reader in flow.digraph[name]), default=-1)
        for name in shown
    }
    running: dict[int, str] = {}
    rows, above = [], -1
    for row, name in enumerate(shown):
        sources = {lane for lane, source in running.items() if flow.digraph.has_edge(source, name)}
        ending = {lane for lane in sources if last_reader[running[lane]] == row}
        # A node straight under another would seem to read it.
        free = (lane for lane in range(len(shown) + 1) if lane not in running and lane != above)
        own = min(ending) if ending else next(free)
        left, right = min({own, *sources}), max({own, *sources})
        cells = []
        for lane in range(max([right, *running]) + 1):
            side = 0 if lane == left else 1 if lane == right else 2
            if lane == own:
                glyph = "✗" if name in marks else "●"
            elif lane in sources:
                glyph = ("╰╯┴" if lane in ending else "├┤┼")[side]
            else:
                glyph = "│" if lane in running else "─" if left < lane < right else " "
            cells.append(glyph + ("─" if left <= lane < right else " "))
        rows.append("".join(cells))
        running = {lane: source for lane, source in running.items() if lane not in ending}
        if last_reader[name] > row:
            running[own] = name
        above = own
    return rows


def _labels(nodes: Sequence[NodeProto], rooms: Sequence[int | None]) -> list[str]:
    """Name and formula where all of them fit; else the operator and the end of the name."""

    def aligned(pairs: list[tuple[str, str]]) -> list[str]:
        size = max((cell_len(first) for first, _ in pairs), default=0)
        return [f"{first}{' ' * (size - cell_len(first))}  {second}" for first, second in pairs]

    full = aligned([(printable(node.name), printable(formula(node))) for node in nodes])
    if all(room is None or cell_len(each) <= room for each, room in zip(full, rooms, strict=True)):
        return full
    operators = aligned([(_end_of(printable(node.op_type), 24), "") for node in nodes])
    return [
        operator + _end_of(printable(node.name), (room or 0) - cell_len(operator))
        for operator, node, room in zip(operators, nodes, rooms, strict=True)
    ]


def _end_of(text: str, room: int) -> str:
    """Exporters name nodes by their path, whose end tells them apart."""
    if cell_len(text) <= room:
        return text
    kept = text[len(text) - max(room - 1, 0) :]
    while kept and cell_len(kept) >= room:
        kept = kept[1:]
    return "…" + kept
