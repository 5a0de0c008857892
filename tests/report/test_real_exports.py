"""Reports on models as exporters write them: long names, many constants, strings and sequences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import astuple

from reducer.cli.summary import describe
from reducer.oracle.compare import Tolerance
from reducer.oracle.failure import Failure, WrongOutput
from reducer.oracle.repeats import ONCE
from reducer.report.describe import wrong_outputs
from reducer.report.differences import differences
from reducer.report.layout import lay_out
from reducer.report.markdown import prose
from reducer.report.names import ShortNames
from reducer.report.reproducer import Reproducer
from tests.report.results import MESSAGE, SCOPE

DEFAULT = Tolerance()


def test_names_keep_as_much_of_their_path_as_tells_them_apart():
    nodes = ["/encoder/layer.0/attention/Add", "/encoder/layer.1/attention/Add", "/encoder/Tanh"]
    tensors = ["/encoder/Tanh_output_0", "/encoder/Split_output_1", "onnx::MatMul_766", "x"]
    tensors += ["encoder.layer.0.query.weight", "encoder.layers.0.emb_rel_k"]
    assert list(map(ShortNames(nodes, tensors), [*nodes, *tensors])) == [
        *("layer.0/attention/Add", "layer.1/attention/Add", "Tanh"),
        *("Tanh", "Split_output_1", "onnx::MatMul_766", "x", "query.weight", "emb_rel_k"),
    ]
    assert not ShortNames(["/fc/Gemm"], ["/fc/Gemm_output_0"])


NAMES = st.sets(st.lists(st.sampled_from(["/", ".", "a", "0", "_output_0"])).map("".join))


@given(NAMES, NAMES)
def test_no_two_nodes_or_tensors_get_one_name(nodes, tensors):
    short = ShortNames({*nodes, "x" * 30}, tensors)
    for names in (nodes, tensors):
        assert len(set(map(short, names))) == len(names)


def test_a_chain_with_weights_stays_straight():
    edges = [(at, at + 1) for at in range(11)] + [(12 + at, at + 1) for at in range(11)]
    layout = lay_out([100.0] * 23, edges, [6.0] * len(edges))
    assert np.ptp([layout.x[at] for at in range(1, 12)]) < 10


def test_shapes_and_runs_of_odd_words_are_one_code_span():
    text = "expected shape [1, 2], got {1, 2 - ?, 1} at a_b -> c_d (see x_1)."
    assert (
        prose(text) == "expected shape `[1, 2]`, got `{1, 2 - ?, 1}` at `a_b -> c_d` (see `x_1`)."
    )


def floats(*values):
    return np.array(values, np.float32)


def strings(*values):
    return np.array(values, object)


@pytest.mark.parametrize(
    ("expected", "got", "rows"),
    [
        (strings("a", "É"), strings("a", "é\n"), [("[1]", "'É'", "'é\\n'")]),
        (strings("a", "b"), strings("a"), [("all", "['a', 'b']", "['a']")]),
        (
            strings("x" * 99 + "a"),
            strings("x" * 99 + "b"),
            [("[0]", f"…'{'x' * 16}a'", f"…'{'x' * 16}b'")],
        ),
        (
            [floats(1)] * 7 + [floats([1, 2])],
            [floats(1)] * 7 + [floats([1, 5])],
            [("[7][0, 1]", "2.0", "5.0")],
        ),
        ([floats(1), floats(2)], [floats(1), floats(2, 3)], [("[1]", "[2.0]", "[2.0, 3.0]")]),
        ([floats(1)], [], [("all", "[[1.0]]", "[]")]),
        (floats(1), None, [("all", "[1.0]", "none")]),
        (
            [[strings("cat", "dog"), floats(0.25, 0.75)]],
            [[strings("cat", "dog"), floats(0.25, 0.5)]],
            [("[0]['dog']", "0.75", "0.5")],
        ),
        (
            [strings("cat"), floats(1)],
            [strings("dog"), floats(1)],
            [("all", "[['cat'], [1.0]]", "[['dog'], [1.0]]")],
        ),
    ],
)
def test_strings_sequences_and_maps_show_their_values(expected, got, rows):
    assert list(map(astuple, differences(expected, got, DEFAULT))) == rows


def test_a_summary_is_of_the_run_in_its_table():
    first_seen = "2 of 2 elements differ, some in NaN or infinity"
    failure = Failure(tuple(WrongOutput(name, "nonfinite", first_seen, 9.0) for name in "yz"))
    reproducer = Reproducer(None, failure, ONCE, dict.fromkeys("yz", floats(1, 1)))
    got = {"y": floats(1, 3), "z": floats(1, 1)}
    y, z = wrong_outputs(reproducer, got, dict.fromkeys("yz", DEFAULT))
    assert (y.category, y.summary) == ("values", "1 of 2 elements differ, by up to 2")
    assert list(map(astuple, y.elements)) == [("[1]", "1.0", "3.0")]
    assert (z.summary, z.elements) == (f"in another run, {first_seen}", [])


@pytest.mark.slow
def test_the_terminal_keeps_the_dataflow(exported):
    lines = [getattr(line, "text", line) for line in describe(exported)]
    assert "  Concat = Concat([0], [0], Unsqueeze, [0], [0], [0])" in lines
    assert "  Pad = Pad(emb_rel_k, Reshape_1)  <- goes wrong" in lines


@pytest.mark.slow
def test_the_issue_names_the_operator_and_quotes_the_message_in_one_piece(exported):
    text = (exported.folder / "report.md").read_text("utf-8")
    _, title, _, _, lede, *_ = MarkdownIt().parse(text)
    assert title.content.endswith("error for Pad in a pattern of 9 nodes")
    spans = [each.content for each in lede.children if each.type == "code_inline"]
    assert spans[-2:] == [f"{SCOPE}Pad", MESSAGE.partition(". Its")[0] + "..."]
    assert "Pad = Pad (emb_rel_k, Reshape_1)" in text
