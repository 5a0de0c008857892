"""Checks `--shape` and `--range` against the model."""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy

from onnx import TypeProto, helper

from reducer.files.elements import (
    content_of,
    declared_dims,
    declared_type,
    fits,
    limits_of,
    spell_declared,
)
from reducer.files.refusal import Refusal, blaming, listing
from reducer.graph.dtypes import is_float, is_string


def with_shapes(
    types: Mapping[str, TypeProto], shapes: Mapping[str, Sequence[int]]
) -> dict[str, TypeProto]:
    """The inputs' types with the user's shapes filled in."""
    shaped = dict(types)
    for name, shape in shapes.items():
        with blaming(f"--shape {name}:{_bracketed(shape)}"):
            shaped[name] = deepcopy(_declared(name, types))
            content = content_of(shaped[name])
            sizes = [int(size) for size in shape]
            if not all(0 <= size < 1 << 63 for size in sizes) or not fits(
                sizes, declared_dims(content)
            ):
                raise Refusal(
                    f"the model declares {spell_declared(types[name])}. Keep its rank and its "
                    "fixed sizes, and give the others as 0 or more."
                )
            if content.HasField("tensor_type"):
                content.CopyFrom(
                    helper.make_tensor_type_proto(content.tensor_type.elem_type, sizes)
                )
    return shaped


def check_ranges(types: Mapping[str, TypeProto], ranges: Mapping[str, tuple[float, float]]) -> None:
    for name, (low, high) in ranges.items():
        with blaming(f"--range {name}:{_bracketed((low, high))}"):
            dtype = declared_type(content_of(_declared(name, types)))
            if dtype is None or is_string(dtype) or dtype.kind == "c":
                raise Refusal(f"{spell_declared(types[name])} has no range. Leave the option out.")
            least, most = limits_of(dtype)
            if not least <= low <= high <= most:
                raise Refusal(
                    f"{dtype.name} holds {least} to {most}. Give bounds within that, "
                    "the lower first."
                )
            if not is_float(dtype) and math.ceil(low) > math.floor(high):
                raise Refusal(f"it holds no whole number, as {dtype.name} needs. Widen it.")


def _declared(name: str, types: Mapping[str, TypeProto]) -> TypeProto:
    if name not in types:
        raise Refusal(f"the model has no input {name!r} to be fed. Name one of: {listing(types)}.")
    return types[name]


def _bracketed(numbers: Sequence[float]) -> str:
    return f"[{','.join(map(str, numbers))}]"
