"""What `--expected` holds: values for the model's outputs, and activations under any names."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import TypeProto

from reducer.files import limits
from reducer.files.refusal import Refusal, blaming
from reducer.files.source import Source
from reducer.files.tensors.conversion import Conversion
from reducer.files.tensors.found import Bundle, Wanted
from reducer.files.tensors.matching import load, match
from reducer.files.tensors.specs import Spec, read_spec
from reducer.graph.dtypes import is_string
from reducer.graph.store import Array, Store, Value

MOST_ACTIVATIONS = 100_000


@dataclass(frozen=True)
class Expected:
    """What was saved from one run."""

    outputs: dict[str, Value] = field(repr=False)
    activations: dict[str, Array] = field(repr=False)
    narrow: bool
    """Some of it was saved in 16 bits, and so was probably computed in them."""


def read_expected(source: Source, spec: Spec, store: Store) -> list[Expected]:
    graph = source.model.graph
    wanted = Wanted("output", {info.name: info.type for info in graph.output})
    inputs = {info.name for info in graph.input}
    bundles = read_spec(spec, wanted, store, source.path.parent)
    return [_read(bundle, wanted, inputs) for bundle in bundles]


def _read(bundle: Bundle, wanted: Wanted, inputs: set[str]) -> Expected:
    others = {n: item for n, item in bundle.named.items() if n not in wanted and n not in inputs}
    if len(bundle.unnamed) > len(wanted.types):
        others = {f"[{at}]": item for at, item in enumerate(bundle.unnamed)}
        bundle = replace(bundle, unnamed=[])
    activations: dict[str, Array] = {}
    for name, item in others.items():
        with blaming(f"{item.origin}: {name!r}"):
            for count, (key, value) in enumerate(_tensors_in(name, item.load(TypeProto()), 0)):
                if count == MOST_ACTIVATIONS:
                    raise Refusal(f"it holds over {MOST_ACTIVATIONS:,} values, which is the limit.")
                if value is not None and value.size and not is_string(value.dtype):
                    activations[key] = value
    named = {name: item for name, item in bundle.named.items() if name in wanted}
    loaded = {}
    if named or bundle.unnamed or not activations:
        items = match([[replace(bundle, named=named or bundle.named)]], wanted)[0].items
        loaded = {name: load(name, items[name], wanted) for name in wanted.types if name in items}
    said = [change for _, changes in loaded.values() for change in changes]
    narrow = any("float16 to" in each for each in said) or any(
        "float16" in each.dtype.name for each in activations.values()
    )
    return Expected({name: value for name, (value, _) in loaded.items()}, activations, narrow)


def _tensors_in(name: str, saved: object, depth: int) -> Iterator[tuple[str, Array | None]]:
    """A module may return a tuple or a dict, with other things among its tensors."""
    if depth > limits.RANK:
        raise Refusal("its values are nested too deeply. Save one array for each name.")
    if isinstance(saved, Mapping):
        for key, each in saved.items():
            yield from _tensors_in(f"{name}[{key}]", each, depth + 1)
    elif isinstance(saved, list | tuple) and not _is_numbers(saved):
        for at, each in enumerate(saved):
            yield from _tensors_in(f"{name}[{at}]" if saved[1:] else name, each, depth + 1)
    elif hasattr(saved, "__array__") or isinstance(saved, list | tuple):
        yield name, np.asarray(Conversion().value(saved, TypeProto()))
    else:
        yield name, None


def _is_numbers(saved: object) -> bool:
    """Whether it is a tensor as JSON spells one."""
    for _ in range(limits.RANK):
        saved = saved[0] if isinstance(saved, list) and saved else saved
    return isinstance(saved, int | float)
