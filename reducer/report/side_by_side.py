"""A model beside its rewritten copy, in ONNX's text syntax and aligned line by line."""

import difflib
from collections.abc import Callable
from itertools import zip_longest

import onnx

from reducer.align.pair import Pair
from reducer.graph.case import Case
from reducer.graph.save import whole_model
from reducer.report.markup import Markup, tag
from reducer.report.spelling import clipped, printable

PRINTED_BYTES, PRINTED_CHARACTERS = 32 * 1024, 12_000
NAMES = ("model.onnx", "transformed.onnx")
_UNPRINTED = "It cannot be printed here."
_LONGEST_LINE = 400

Spelling = Callable[[str], str]
"""Rewrites a model's text, as to shorten its names."""


def model_text(case: Case, spell: Spelling = str) -> str:
    """In ONNX's text syntax; empty for a model that nobody would read so."""
    if case.model.ByteSize() + case.stored_bytes > PRINTED_BYTES:
        return ""
    try:
        text = onnx.printer.to_text(whole_model(case))
    except UnicodeDecodeError:  # string attributes are bytes
        return ""
    return clipped(spell(str(text)).strip(), PRINTED_CHARACTERS)


def _rows(pair: Pair, spell: Spelling) -> list[tuple[str, str]]:
    """A line that only one side has stands beside an empty one. The second may be invalid."""
    left, right = _lines(pair.before, spell), _lines(pair.after, spell)
    before, after = ([*map(_what_it_defines, lines)] for lines in (left, right))
    blocks = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    return [
        row for _, a, b, c, d in blocks for row in zip_longest(left[a:b], right[c:d], fillvalue="")
    ]


def pair_html(pair: Pair, spell: Spelling = str) -> Markup:
    def cells(left: str, right: str) -> list[Markup]:
        styles = ("", "") if left == right else ("removed" * bool(left), "added" * bool(right))
        return [tag(f"td.{style}", line) for style, line in zip(styles, (left, right), strict=True)]

    head = tag("thead", tag("tr", (tag("th", name) for name in NAMES)))
    body = tag("tbody", (tag("tr", cells(*row)) for row in _rows(pair, spell)))
    return tag("div.card.listing", tag("table.sides", head, body))


def pair_markdown(pair: Pair, spell: Spelling = str) -> str:
    """GitHub renders a fenced block in a cell, and colours the lines of a diff."""
    rows = _rows(pair, spell)

    def cell(side: int, mark: str) -> str:
        marked = (f"{mark if a != b and (a, b)[side] else ' '}{(a, b)[side]}" for a, b in rows)
        text = printable("\n".join(marked), lines=True)
        fence = "`" * max(3, text.count("`") + 1)
        return f'<td valign="top">\n\n{fence}diff\n{text}\n{fence}\n\n</td>'

    head = "".join(f"<th>{name}</th>" for name in NAMES)
    return f"<table><tr>{head}</tr><tr>{cell(0, '-')}{cell(1, '+')}</tr></table>"


def _what_it_defines(line: str) -> str:
    """So that a node stands beside whatever has taken its place."""
    return line.partition(" = ")[0].rpartition("] ")[2].strip()


def _lines(case: Case, spell: Spelling) -> list[str]:
    """Without the notes on inner tensors, and with a line for each weight, as tools change both."""
    model = case.copy_model()
    model.graph.ClearField("value_info")
    weights = [onnx.ModelProto(graph={"initializer": [each]}) for each in model.graph.initializer]
    model.graph.ClearField("initializer")
    lines = (model_text(Case(model, {}, case.store), spell) or _UNPRINTED).splitlines()
    listed = [spell(_weight_text(Case(each, {}, case.store))) for each in weights]
    start = next((at + 1 for at, line in enumerate(lines) if line.endswith("{")), len(lines))
    shown, room = list[str](), PRINTED_CHARACTERS
    for line in (*lines[:start], *listed, *lines[start:]):
        if (room := room - min(len(line), _LONGEST_LINE)) < 0:
            return [*shown, "…"]
        shown.append(clipped(line, _LONGEST_LINE))
    return shown


def _weight_text(holder: Case) -> str:
    """The printer takes a tensor only inside a graph, where it stands between angle brackets."""
    (tensor,) = holder.model.graph.initializer
    if text := model_text(holder).partition("=> ()")[2]:
        return f"   {text.strip().removeprefix('<').rpartition('>')[0] or text.strip()}"
    kind = onnx.TensorProto.DataType.Name(tensor.data_type).lower()
    return f"   {kind}[{','.join(map(str, tensor.dims))}] {tensor.name} = {{…}}"
