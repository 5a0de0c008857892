"""Drops an axis of size 1 from sources, and renumbers the axes of the nodes downstream."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from onnx import NodeProto

from reducer.graph.case import Case
from reducer.graph.operands import structural_operands
from reducer.graph.roles import axes_operand
from reducer.graph.size_rules import Shape
from reducer.graph.sizes import Sizes
from reducer.graph.sources import with_arrays
from reducer.graph.store import Array

_SPATIAL_ATTRIBUTES = ("dilations", "kernel_shape", "output_padding", "pads", "strides")


def without_axes(sizes: Sizes, doomed: Mapping[int, int], shapes: Mapping[str, Shape]) -> Case:
    """The case without axis `doomed[index]` of each of these sources, with its old declarations.

    The axis is followed from node to node by its position alone, so the result may be invalid.
    """
    case = sizes.case
    arrays = {
        index: case.store.get(sizes.sources[index].tensor).squeeze(axis)
        for index, axis in doomed.items()
    }
    lost = {sizes.sources[index].name: axis for index, axis in doomed.items()}
    lists = {sizes.sources[index].name: index for index in sizes.structural}

    def change(name: str, edit: Callable[[list[int]], list[int]]) -> None:
        if name in lists:
            old = sizes.structural[lists[name]]
            new: Array = np.array(edit(old.reshape(-1).tolist()), old.dtype)
            arrays[lists[name]] = new.reshape(()) if old.ndim == 0 and new.size == 1 else new

    model = case.copy_model()
    for node in model.graph.node:
        operand = next((name for name in node.input if name in lost and name in shapes), None)
        if operand is None:
            continue
        axis, rank = lost[operand], len(shapes[operand])
        for name in node.output:
            if name in shapes and (at := _follow(node, axis, rank, shapes[name])) is not None:
                lost[name] = at
        if node.op_type in ("Expand", "Reshape", "Unsqueeze"):  # these speak of their result
            if node.output[0] in lost:
                _renumber(node, lost[node.output[0]], len(shapes[node.output[0]]), change)
        elif operand == node.input[0]:
            _renumber(node, axis, rank, change)
    return with_arrays(case.with_model(model), arrays)


def _follow(node: NodeProto, axis: int, rank: int, result: Shape) -> int | None:
    """Where an axis of an operand is in the result, if it is there."""
    if node.op_type == "Transpose":
        perm = list(node.attribute[0].ints) if node.attribute else list(reversed(range(rank)))
        return perm.index(axis)
    from_right = axis - rank + len(result)
    guesses = (axis, from_right) if axis == 0 and len(result) < rank else (from_right, axis)
    return next((at for at in guesses if 0 <= at < len(result) and result[at] == 1), None)


def _renumber(
    node: NodeProto,
    axis: int,
    rank: int,
    change: Callable[[str, Callable[[list[int]], list[int]]], None],
) -> None:
    def shifted(number: int) -> int:
        if number < 0:
            return max(number + (number + rank < axis), 1 - rank)
        return min(number - (number > axis), rank - 2)

    def others(numbers: Sequence[int]) -> list[int]:
        kept = [number for number in numbers if number % rank != axis]
        return [shifted(number) for number in kept or numbers]

    def per_axis(entries: Sequence[int], first: int = 0) -> list[int]:
        """A list with one or two entries for each axis from `first` on, less those of ours."""
        count = rank - first
        if count <= 0 or axis < first or len(entries) not in (count, 2 * count):
            return list(entries)
        return [entry for at, entry in enumerate(entries) if at % count != axis - first]

    for attribute in node.attribute:
        if attribute.name == "axis":
            attribute.i = shifted(attribute.i)
        elif attribute.name in ("axes", "perm"):
            attribute.ints[:] = others(attribute.ints)
        elif attribute.name in _SPATIAL_ATTRIBUTES:
            attribute.ints[:] = per_axis(attribute.ints, 0 if node.op_type == "Pad" else 2)
    axes = axes_operand(node)
    if node.op_type == "Slice" and axes:  # its lists run in parallel, so all entries stay
        change(axes, lambda numbers: [shifted(number) for number in numbers])
    elif axes:
        change(axes, others)
    elif node.op_type not in ("Split", "TopK"):
        for name in structural_operands(node):
            change(name, per_axis)
