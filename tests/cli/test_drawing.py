import pytest
from rich.cells import cell_len

from reducer.cli.drawing import draw
from reducer.graph.dataflow import Dataflow
from tests import graphs


def drawn(model, marks=None, **options):
    return [line.text for line in draw(Dataflow(model.graph), marks or {}, **options)]


def edges_in(lines):
    """Reads the lanes back, as an eye would."""
    lanes, edges = {}, set()
    for line in lines:
        gutter, name = line[: line.index("n")][::2], line[line.index("n") :].split()[0]
        own = gutter.index("●")
        sources = [at for at, glyph in enumerate(gutter) if glyph in "├┤┼╰╯┴●" and at in lanes]
        edges |= {(lanes[at], name) for at in sources}
        lanes = {at: each for at, each in lanes.items() if gutter[at] in "│├┤┼"} | {own: name}
    return edges


def test_a_diamond():
    model = graphs.parse(
        "g (float[2] x) => (float[2] d) { a = Neg(x) b = Sin(a) c = Cos(a) d = Add(b, c) }"
    )
    assert drawn(model, {"Add_d": "wrong output"}, most=9) == [
        "●    Neg_a  a = Neg(x)",
        "├─●  Sin_b  b = Sin(a)",
        "● │  Cos_c  c = Cos(a)",
        "✗─╯  Add_d  d = Add(b, c)  ← wrong output",
    ]
    assert all(map(str.isascii, drawn(model, {"Add_d": "wrong"}, most=9, unicode=False)))


@pytest.mark.parametrize("seed", range(20))
def test_the_lanes_show_exactly_the_edges(seed):
    model = graphs.random_graph(seed, 25)
    assert edges_in(drawn(model, most=99)) == set(Dataflow(model.graph).digraph.edges)


def test_a_large_graph_is_shown_around_the_marked_node():
    *rows, footer = drawn(graphs.chain(500), {"n300": "seen wrong"}, most=5)
    assert [row.split()[1] for row in rows] == ["n298", "n299", "n300", "n301", "n302"]
    assert "495 more nodes" in footer


@pytest.mark.parametrize("width", [40, 80])
def test_long_and_wide_names_keep_their_ends_within_the_width(width):
    model = graphs.chain(3)
    for node in model.graph.node:
        node.name = "/层" * 50 + node.name
    lines = drawn(model, {model.graph.node[1].name: "seen wrong"}, most=9, width=width)
    assert max(map(cell_len, lines)) <= width and lines[1].endswith("n1  ← seen wrong")
