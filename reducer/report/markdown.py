"""report.md: the text of a GitHub issue."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from msgspec.structs import astuple

from reducer.report import wording
from reducer.report.contents import Contents
from reducer.report.diagram import diagram_of
from reducer.report.mermaid import mermaid
from reducer.report.names import SHORTENED
from reducer.report.result import Explained, Record
from reducer.report.side_by_side import pair_markdown
from reducer.report.spelling import clipped, counted, printable
from reducer.report.wording import type_text, value_text

# With these, the text stays under the 65,536 characters of an issue.
MOST_ROWS, LONGEST_MESSAGE, LONGEST_DUMP, LONGEST_PARAGRAPH = 10, 4000, 5000, 1000
_ORDINARY = re.compile(r"(?!www\.|GH-)[^\W_]+(?:[-.,'/+][^\W_]+)*%?|[+=→]", re.IGNORECASE)
_WORD = re.compile(
    r"\(?(?:pip|npm) install(?: \S*[^\s.,)](?= ))* \S+|(?:\[[^\[\]]{0,80}\]|\{[^{}]{0,80}\}|\S)+"
)
"""An install command is one word, and so is a shape, for all their spaces."""


def markdown(contents: Contents) -> str:
    record = contents.record
    blocks = [f"# {prose(wording.title(record))}"]
    if doubt := wording.doubt(record):
        blocks.append(f"> [!WARNING]\n> {prose(doubt)}")
    blocks.append(f"{prose(wording.symptom(record))} {_finding(record, '**')}")
    if contents.snippet:
        blocks.append(fenced(contents.snippet, "python"))
    diagram = diagram_of(contents)
    blocks.append(fenced(mermaid(diagram), "mermaid"))
    if diagram.left_out:
        blocks.append(f"The graph leaves out {counted(diagram.left_out, 'node')}.")
    for section in (_model, _behaviour, _cause, _reproduce):
        blocks += section(contents)
    blocks += environment(record)
    return "\n\n".join(blocks) + "\n"


def code(text: str) -> str:
    if not (text := printable(text)):
        return ""
    ticks = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    space = " " * (text[:1] in "` " or text[-1:] in "` ")
    return f"{ticks}{space}{text}{space}{ticks}"


def prose(text: str) -> str:
    """Each run of words that are not plainly words is set as code.

    Backslashes would not do: GitHub turns an escaped @name or #1 into a mention or a link still.
    """
    pieces: list[tuple[bool, str]] = []
    for word in _WORD.findall(" ".join(printable(clipped(text, LONGEST_PARAGRAPH)).split())):
        parts = re.fullmatch(r"(\(?)(.+?)(\)?[.,;:]*)", word)
        assert parts is not None
        before, core, after = parts.groups()
        if core.count("(") > core.count(")"):
            core, after = core + after[:1], after[1:]
        is_code = not _ORDINARY.fullmatch(core)
        joins = is_code and not before and bool(pieces) and pieces[-1][0]
        pieces += [(joins, " " * bool(pieces) + before), (is_code, core)]
        pieces += [(False, after)] * bool(after)
    runs = (
        (is_code, "".join(each for _, each in run))
        for is_code, run in groupby(pieces, itemgetter(0))
    )
    words = "".join(code(run) if is_code else run for is_code, run in runs)
    return re.sub(r"^(\d+)(?=[.)](?: |$))|^(?=[+=])", r"\1\\", words)  # or it would begin a list


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max(3, max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence}{language}\n{printable(text, lines=True).rstrip()}\n{fence}"


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        # A cell ends at a bar even within a code span, and a backslash would undo its escape.
        safe = (cell.replace("\\|", "\\x5c|").replace("|", "\\|") for cell in cells)
        return f"| {' | '.join(safe)} |"

    return "\n".join([line(heading), "|---" * len(heading) + "|", *map(line, rows)])


def _finding(record: Explained, stress: str = "") -> str:
    """What the backend said is quoted in one piece."""
    ours, quoted, rest = wording.finding(record)
    mark, _, more = rest.partition(" ") if rest[:2] in (".", "; ") else ("", "", rest)
    parts = f"{stress}{prose(ours)}{stress}", code(quoted) + mark, prose(more)
    return " ".join(filter(None, parts))


def _folded(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def _model(contents: Contents) -> Iterator[str]:
    yield "## Model and inputs"
    text, inputs = contents.model_text(), list(contents.inputs().items())
    if contents.pair:
        yield pair_markdown(contents.pair, contents.names.in_model_text)
    else:
        yield fenced(text) if text else "The model cannot be printed here: see `model.onnx`."
    if contents.names:
        yield f"{SHORTENED} `model.onnx` has them whole."
    if contents.record.transforms:
        yield prose(wording.about_the_pair(contents.record))
    if (calls := wording.rewrite_calls(contents.record)) and not contents.snippet:
        yield fenced(calls, "python")
    if inputs:
        rows = (
            (code(clipped(name, 200)), code(type_text(value)), code(value_text(value)))
            for name, value in inputs[:MOST_ROWS]
        )
        yield table(("input", "type", "value"), rows)
    if inputs[MOST_ROWS:]:
        yield f"`test_data_set_0` has all {len(inputs)} inputs."


def _behaviour(contents: Contents) -> Iterator[str]:
    record = contents.record
    backend, reference = record.sides
    yield "## Expected and actual"
    if fault := record.fault:
        if contents.expected:
            yield prose(f"Expected, as {reference} gives:")
            outputs = list(contents.expected.items())[:MOST_ROWS]
            rows = ((code(clipped(n, 200)), code(value_text(value))) for n, value in outputs)
            yield table(("output", "value"), rows)
        else:
            yield "Expected: a result, or a clean refusal. No other runtime gave one to compare."
        yield "Actual:"
        yield fenced(clipped(fault.text, LONGEST_MESSAGE))
    heading = ("index", f"expected ({code(reference)})", f"actual ({code(backend)})")
    for output in record.wrong_outputs[:MOST_ROWS]:
        yield f"Output {code(clipped(output.name, 200))}: {prose(output.summary)}."
        if cells := list(map(astuple, output.elements)):
            yield table(heading, ([code(clipped(each, 300)) for each in row] for row in cells))
    if wording.doubt(record) != record.third_opinion.summary:
        yield prose(record.third_opinion.summary)


def _cause(contents: Contents) -> Iterator[str]:
    record, cause = contents.record, contents.record.cause
    yield "## Cause"
    if cause.passes and cause.on_original == "cured":
        yield f"{_finding(record)} The same goes for the original model."
    else:
        yield _finding(record)
    if (stale := cause.stale_read) and stale.instruction:
        since = f", first after the pass {code(stale.after_pass)}" if stale.after_pass else ""
        yield f"This instruction overwrites the buffer of {code(stale.wanted)}{since}:"
        yield fenced(stale.instruction)
    if cause.workaround:
        yield "Workaround:"
        yield fenced(cause.workaround)
    if cause.repair:
        yield prose(f"This change to the model keeps its meaning, and avoids it: {cause.repair}.")
    elif not (cause.workaround or cause.passes):
        yield "A workaround was not found."
    yield prose(wording.good_sentence(record))
    rows = ((prose(each.method), prose(each.outcome)) for each in cause.experiments)
    yield _folded("The experiments behind this", table(("experiment", "outcome"), rows))
    if contents.dumps:
        name, text = list(contents.dumps.items())[-1]
        files = ", ".join(code(f"backend/{each}") for each in contents.dumps)
        said = f"The zip has {files}" + f". This is {code(name)}" * (len(contents.dumps) > 1)
        body = f"{said}:\n\n{fenced(clipped(text, LONGEST_DUMP))}"
        yield _folded("What the backend made of the model", body)


def _reproduce(contents: Contents) -> Iterator[str]:
    paragraph, command = wording.how_to_reproduce(contents.record)
    yield "## To reproduce"
    yield prose(paragraph)
    if command:
        yield fenced(command, "sh")
    if commands := wording.own_commands(contents.record):
        yield "Or with the backend's own tools, whose input files are in the folder `backend`:"
        yield fenced(f"cd backend\n{commands}", "sh")


def environment(record: Record) -> Iterator[str]:
    yield "## Environment"
    rows = wording.environment(record)
    yield table(
        ("", ""), ((key, text if prose(text) == text else code(text)) for key, text in rows)
    )
    if remarks := list(wording.caveats(record))[:MOST_ROWS]:
        yield "\n".join(f"- {prose(each)}" for each in remarks)
    yield prose(wording.provenance(record))
