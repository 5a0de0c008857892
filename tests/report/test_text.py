"""Markdown and the layout of the graph."""

from itertools import combinations

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from reducer.report.layout import GAP, lay_out
from reducer.report.markdown import fenced, prose
from reducer.report.spelling import printable
from tests.report.results import HOSTILE

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
TEXT = st.text("ab1 .,:;()[]<>`*_#@!&|\\~$-+=/'\"\n\x1b", min_size=1).filter(str.split)


@settings(max_examples=400)
@given(TEXT | st.sampled_from(HOSTILE))
@example("1) a")
@example("+ a")
def test_prose_stays_text(text):
    opening, inline, _ = PARSER.parse(prose(text))
    assert opening.type == "paragraph_open"
    assert {each.type for each in inline.children} <= {"text", "code_inline"}
    assert "".join(each.content for each in inline.children).split() == printable(text).split()
    bare = "".join(each.content for each in inline.children if each.type == "text")
    assert not set(bare) & set("@#$")  # GitHub makes mentions, links and maths of these


def test_an_install_command_stays_in_one_piece():
    said = "It needs a (pip install a), and b: pip install b==1.2 c. So get them."
    assert (
        prose(said) == "It needs a (`pip install a`), and b: `pip install b==1.2 c`. So get them."
    )


@given(TEXT | st.sampled_from(HOSTILE))
def test_no_text_leaves_its_fence(text):
    (block,) = PARSER.parse(fenced(text))
    assert block.content.rstrip() == printable(text, lines=True).rstrip()


@pytest.mark.slow
def test_hostile_names_add_nothing_to_the_report(hostile):
    tokens = PARSER.parse((hostile.folder / "report.md").read_text(encoding="utf-8"))
    inline = {child.type for token in tokens for child in token.children or ()}
    assert inline <= {"text", "code_inline", "strong_open", "strong_close"}
    assert [token.tag for token in tokens if token.type == "heading_open"] == ["h1", *["h2"] * 5]
    html = [token.content for token in tokens if token.type == "html_block"]
    assert html == ["<details><summary>The experiments behind this</summary>\n", "</details>\n"]


@pytest.mark.slow
def test_the_report_answers_the_issue_template(relu_clip):
    text, record = (relu_clip.folder / "report.md").read_text("utf-8"), relu_clip.record
    assert text.startswith("# ONNX Runtime: wrong result for Relu + Clip (FuseReluClip)\n")
    wanted = ["= Clip (", record["cause"]["workaround"], "python repro.py", "Execution provider"]
    wanted += [record["versions"]["backend"], record["platform"]["machine"], "| index | expected"]
    assert [each for each in wanted if each not in text] == []


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=24))
def test_edges_point_down_and_no_boxes_overlap(pairs):
    edges = [(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]]
    widths = [60.0 + 10 * at for at in range(12)]
    layout = lay_out(widths, edges, [20.0] * len(edges))
    for route in layout.routes:
        top = layout.layer[route[0]]
        assert [layout.layer[vertex] for vertex in route] == list(range(top, top + len(route)))
    size = {vertex: widths[vertex] if vertex < 12 else 20.0 for vertex in layout.x}
    for a, b in combinations(layout.x, 2):
        if layout.layer[a] == layout.layer[b]:
            assert abs(layout.x[a] - layout.x[b]) >= (size[a] + size[b]) / 2 + GAP - 1e-6
