"""The final summary of a reduction, made from its record alone."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from msgspec import UNSET
from msgspec.structs import astuple

from reducer.cli import places
from reducer.cli.terminal import Line, Styled, columns, shell_line
from reducer.commands.result import Result
from reducer.report.names import SHORTENED, ShortNames
from reducer.report.result import Fault, Node, Record, Reduced
from reducer.report.spelling import BY_HAND, JUDGES, clipped, counted, in_bytes
from reducer.report.wording import issue_tracker

MOST_NODES = 20
WIDEST_LINE, WIDEST_VALUE = 80, 40
MOST_OUTPUTS = 3
MOST_MESSAGE_LINES = 5
LONGEST_OTHER_FAILURE = 96  # result.json has the whole line


def describe(result: Result, command: Sequence[str] = ()) -> list[Line]:
    """Paragraphs with an empty line between them. `command` reproduces the failure."""
    record = result.typed
    if not isinstance(record, Reduced):
        anyway = ["To reduce it anyway, add --reduce-rounding."] * (result.status == "rounding")
        report = [f"Written to {result.folder / 'report.html'}"] * ("report.html" in record.files)
        return [*_nothing_to_reduce(record), *_places(record), *record.notes, *anyway, *report]
    paragraphs = (
        _cause(record),
        _places(record),
        _size(record),
        _failure(record),
        _remarks(record),
        _files(result, record, command),
    )
    lines: list[Line] = []
    for paragraph in filter(None, map(list, paragraphs)):
        lines += [*[""] * bool(lines), *paragraph]
    return lines


def _nothing_to_reduce(record: Record) -> Iterator[Line]:
    backend, reference = record.sides
    finding = {
        "agrees": f"{backend} agrees with {reference}",
        "rounding": f"{backend} differs from {reference} only by rounding",
        "unexpected": f"{backend} is right, but the model does not give your expected outputs",
    }.get(record.status, "the failure could not be confirmed")
    if record.status == "agrees" and backend in JUDGES:
        finding = f"{backend} shows no failure"
    yield Styled(f"Nothing to reduce: {finding}.", "bold")
    yield f"Inputs: {record.inputs}."


def _cause(record: Reduced) -> Iterator[Line]:
    cause = record.cause
    if cause and cause.summary:
        yield Styled(cause.summary, "bold")
    if cause and cause.workaround:
        yield from ["Workaround:", *_indented(cause.workaround.splitlines())]


def _places(record: Record) -> Iterator[Line]:
    found = record.places or ()
    yield from places.differences(found)
    error = None if record.output_error is UNSET else record.output_error
    yield from places.ranking(found, record.copy or None, error, record.sides[0])


def _size(record: Reduced) -> Iterator[Line]:
    yield Styled(
        f"Reduced {counted(record.nodes_before, 'node')} to {record.nodes_after:,} "
        f"({in_bytes(record.bytes_before)} to {in_bytes(record.bytes_after)}) "
        f"in {counted(record.checks, 'check')}:",
        "green",
    )
    nodes = record.nodes
    shown = nodes[:MOST_NODES]
    lines = columns([(node.name, _formula(node.outputs, node, node.inputs)) for node in shown])
    fits = all(len(line) <= WIDEST_LINE for line in lines)
    wrong = record.cause.first_wrong_node if record.cause else None
    yield from lines if fits else _in_short(shown, wrong)
    if nodes[MOST_NODES:]:
        yield f"  and {len(nodes) - MOST_NODES:,} more, which result.json lists"


def _formula(outputs: Iterable[str], node: Node, operands: Iterable[str]) -> str:
    return f"{', '.join(outputs)} = {node.op_type}({', '.join(operands)})"


def _in_short(nodes: Sequence[Node], wrong: str | None) -> Iterator[Line]:
    """Exporters' names would drown the dataflow. A small constant stands as its value."""
    tensors = (name for node in nodes for name in (*node.inputs, *node.outputs))
    short, rows = ShortNames((node.name for node in nodes), tensors), []
    for node in nodes:
        operands = [value or short(n) for n, value in zip_longest(node.inputs, node.input_values)]
        while operands[-1:] == [""]:
            operands.pop()
        formula = _formula(map(short, node.outputs), node, operands)
        rows.append([short(node.name), formula + "  <- goes wrong" * (node.name == wrong)])
    named_alike = all(short(node.name) in map(short, node.outputs) for node in nodes)
    yield from columns([row[named_alike:] for row in rows])
    if short:
        yield Styled(f"  {SHORTENED} result.json has them whole.", "dim")


def _failure(record: Reduced) -> Iterator[Line]:
    (backend, reference), wrong = record.sides, record.wrong_outputs
    reference = "your activation" if record.kind == "unexpected" else reference
    if (fault := record.fault) and fault.stage == "transform":
        yield f"The rewrite ends with: {fault.summary}"
        yield from _indented(fault.message.splitlines()[1 : 1 + MOST_MESSAGE_LINES])
    elif fault and record.backend != BY_HAND:
        yield from _fault(fault, backend)
    for output in wrong[:MOST_OUTPUTS]:
        yield f"Output {output.name} is wrong: {output.summary}."
        rows = [[clipped(each, WIDEST_VALUE) for each in astuple(row)] for row in output.elements]
        heading = ("index", f"expected ({reference})", f"actual ({backend})")
        yield from columns([heading, *rows]) if rows else ()
    if wrong[MOST_OUTPUTS:]:
        yield f"So are {', '.join(output.name for output in wrong[MOST_OUTPUTS:])}."
    if flaky := record.flaky:
        yield (
            f"It changes between runs, and showed in {flaky.failing_runs} of "
            f"{counted(flaky.runs, 'run')} ({flaky.failing_trials} of {flaky.trials} "
            f"fresh processes). repro.py tries up to {counted(flaky.repeats, 'time')}."
        )
    if record.kind != record.original_kind:
        yield f"The kind of failure changed from {record.original_kind} to {record.kind}."


def _fault(fault: Fault, backend: str) -> Iterator[Line]:
    said = fault.message.expandtabs().strip().splitlines()
    if fault.unsupported:
        yield f"Unsupported operator on {backend}: {', '.join(fault.operators) or 'see above'}."
        yield from _indented(said[:MOST_MESSAGE_LINES])
    else:
        yield f"With {backend}: {fault.summary}"
        yield from _indented(said[1 : 1 + MOST_MESSAGE_LINES])


def _remarks(record: Reduced) -> Iterator[Line]:
    if (opinion := record.third_opinion) and record.backend not in JUDGES:
        yield opinion.summary
    if anonymized := record.anonymized:
        yield anonymized.summary
    if record.cause and record.cause.repair:
        yield f"A change to the model cures this case: {record.cause.repair}."
        yield "`onnx-reduce repair` writes the whole model with such changes."
    yield from record.notes
    if others := record.other_failures:
        yield "Other failures met on the way (--all reduces each distinct one in the model):"
        yield from _indented([clipped(each.summary, LONGEST_OTHER_FAILURE) for each in others])
    if record.after or record.kind == "unexpected":
        yield from _what_is_written(record)
    elif record.kind == "overflow":
        yield "No report is drafted, since the backend's maintainers have nothing to fix."
    elif record.minimal:
        yield "The result is minimal: no single edit gives a smaller case that still fails."
    else:
        yield Styled(f"The result may not be minimal, as {_reason(record.stopped)}.", "yellow")


def _what_is_written(record: Reduced) -> Iterator[Line]:
    if record.stopped:
        yield Styled(f"The regions may not be the smallest, as {record.stopped}.", "yellow")
    if record.kind == "unexpected":
        yield "model.onnx holds those nodes, with your values as its inputs and expected output."
    elif record.kind == "overflow":
        yield "model.onnx holds the node that overflows, and report.html ranks the places."
    else:
        yield "model.onnx and transformed.onnx hold the two regions, and take the same inputs."


def _reason(stopped: str | None) -> str:
    return stopped if stopped == "no smaller case held up" else f"{stopped}; --resume goes on"


def _files(result: Result, record: Reduced, command: Sequence[str]) -> Iterator[Line]:
    yield f"Written to {result.folder}"
    if (bundle := result.zip_path) and not (record.cause and record.cause.by_design):
        tracker = issue_tracker(record)
        yield f"To attach to a report{f' at {tracker}' if tracker else ''}: {bundle}"
    if "snippet.py" in record.files:
        yield f"To paste into it: {result.folder / 'snippet.py'}"
    if needed := record.reader_must_supply:
        yield needed
    if command:
        yield "To reproduce:"
        yield "  " + shell_line(command)


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]
