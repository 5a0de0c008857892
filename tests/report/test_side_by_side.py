"""Two models in two columns."""

import re

import numpy as np
from onnx import numpy_helper

from reducer.report.side_by_side import Pair, pair_html, pair_markdown
from tests.graphs import make_case, parse


def pair_of(folder, before, after):
    return Pair(make_case(before, folder), make_case(after, folder))


def test_a_node_stands_beside_what_took_its_place(tmp_path):
    before = parse("g (float[2] x) => (float[2] y) <float k = {2}> {t = Mul(x, k) y = Abs(t)}")
    after = parse("g (float[2] x) => (float[2] y) {y = Neg(x)}")
    rows = re.findall(
        r"<tr><td.*?>(.*?)</td><td.*?>(.*?)</td>", pair_html(pair_of(tmp_path, before, after))
    )
    changed = [row for row in rows if row[0] != row[1]]
    assert [tuple(line.split() for line in row) for row in changed] == [
        (["float", "k", "=", "{2}"], []),
        (["[Mul_t]", "t", "=", "Mul", "(x,", "k)"], []),
        (["[Abs_y]", "y", "=", "Abs", "(t)"], ["[Neg_y]", "y", "=", "Neg", "(x)"]),
    ]


def test_a_large_weight_is_only_named_and_names_stay_text(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) {y = Neg(x)}")
    model.graph.node[0].name = "\n```\n</td><script>"
    model.graph.initializer.append(numpy_helper.from_array(np.ones(50_000, "f"), "w"))
    pair = pair_of(tmp_path, model, model)
    page, text = pair_html(pair), pair_markdown(pair)
    assert "float[50000] w = {…}" in page and "<script>" not in page
    assert text.count("\n````diff\n") == text.count("\n````\n") == 2
