"""What `check` and `backends` print."""

from collections.abc import Iterator, Sequence

from reducer.cli import places
from reducer.cli.terminal import Line, Styled, columns
from reducer.commands.availability import Availability
from reducer.commands.check import Comparison
from reducer.explain.layers import Layer
from reducer.report.places import on_stretches
from reducer.report.spelling import as_sentence, sides

_STYLES = {"differs": "red", "overflows": "red", "rounding": "yellow"}


def comparison(found: Comparison) -> Iterator[Line]:
    if found.layers:
        yield from (*_layers(found.layers), "")
    if found.outputs:
        rows = [
            (each.name, each.type, each.verdict, _error(each.max_error), each.detail)
            for each in found.outputs
        ]
        heading, *lines = columns([("output", "type", "verdict", "max error", ""), *rows], "")
        yield Styled(heading, "dim")
        for line, output in zip(lines, found.outputs, strict=True):
            yield Styled(line, _STYLES.get(output.verdict, ""))
        yield ""
    yield Styled(as_sentence(_finding(found)), "bold")
    if (blame := found.blame) and blame.transform is None:
        yield f"{str(blame).capitalize()}."
    if found.places:
        yield from _places(found)
    elif found.first_wrong_node and found.kind != "overflow":
        yield f"First wrong node: {found.first_wrong_node}"
    yield f"Inputs: {found.inputs}."
    yield from found.notes


def backends(found: Sequence[Availability]) -> Iterator[Line]:
    rows = [(each.name, "usable" if each.usable else "not usable", each.version) for each in found]
    for line, backend in zip(columns(rows, ""), found, strict=True):
        yield Styled(line, "green" if backend.usable else "yellow")
        if backend.problem:
            yield f"  {backend.problem}"
        if backend.install not in backend.problem:
            yield Styled(f"  to get it: {backend.install}", "dim")


def _places(found: Comparison) -> Iterator[Line]:
    if not found.models:
        yield on_stretches(found.places)
    yield from places.differences(found.places)
    if found.models:
        yield from places.ranking(found.places, found.copy, found.output_error, found.models[1])


def _finding(found: Comparison) -> str:
    backend, reference = sides(found.backend, found.reference, transforms=found.transforms)
    if found.models:
        reference, backend = found.models
    if found.kind == "overflow":
        return f"{backend if found.models else 'The model'} overflows: {found.failure}"
    if found.models and found.kind == "mismatch":
        return f"{backend} differs from {reference}: {found.failure}"
    if found.kind == "unexpected":
        return f"The model does not give your expected values: {found.failure}"
    if found.by_design:
        return f"{backend} differs from {reference} by design, not by a bug: {found.by_design}."
    if (blame := found.blame) and blame.who:
        return f"{blame}: {blame.detail or found.failure}"
    if found.status == "fails":
        return f"{backend} fails ({found.kind}): {found.failure}"
    if found.status == "rounding":
        return f"{backend} differs from {reference} only by rounding."
    if not found.outputs:
        return f"{backend} shows no failure."
    return f"{backend} agrees with {reference}."


def _layers(layers: Sequence[Layer]) -> Iterator[Line]:
    worst = max(layers, key=lambda layer: (layer.own, layer.accumulated))
    marked = worst if worst.own or worst.accumulated else None
    rows = [
        (
            *(each.node, each.op_type, each.tensor, _error(each.accumulated), _error(each.own)),
            "<- worst" if each is marked else "",
        )
        for each in layers
    ]
    heading, *lines = columns([("node", "operator", "tensor", "accumulated", "own", ""), *rows], "")
    yield Styled(heading, "dim")
    for line, layer in zip(lines, layers, strict=True):
        yield Styled(line, "bold red" if layer is marked else "")
    yield "Errors are relative; `own` is with the node fed the reference's values."


def _error(value: float | None) -> str:
    return "-" if value is None else f"{value:.3g}"
