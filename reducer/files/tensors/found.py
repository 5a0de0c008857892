"""What a reader finds in a file, before it is matched with the model's inputs or outputs."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from onnx import TypeProto


@dataclass(frozen=True)
class Item:
    """One value. It is read late, as raw bytes and protobufs mean nothing without a type."""

    origin: str
    load: Callable[[TypeProto], object]
    """Given the declared type, an array, None, or Python's lists and scalars."""
    hint: str = ""
    """What may be its name: the stem of its file, or the name within a TensorProto."""


@dataclass(frozen=True)
class Bundle:
    """Values that belong to one run of the model."""

    origin: str
    named: dict[str, Item] = field(default_factory=dict)
    unnamed: list[Item] = field(default_factory=list)
    loose: bool = False
    """Whether it is a lone unnamed tensor, whose fellows may come from other files."""


@dataclass(frozen=True)
class Wanted:
    """The values that are looked for."""

    side: Literal["input", "output"]
    types: Mapping[str, TypeProto]
    """In graph order, which is the order of unnamed values."""
    optional: Mapping[str, TypeProto] = field(default_factory=dict)
    """Those that may be given by name: initializers that are also inputs."""
    is_tensor: Callable[[str], bool] = lambda name: False
    """Whether the model has such a tensor elsewhere, so that the name is no slip."""

    def __contains__(self, name: object) -> bool:
        return name in self.types or name in self.optional

    def type_of(self, name: str) -> TypeProto:
        return self.types[name] if name in self.types else self.optional[name]

    def are_names(self, hints: Collection[str]) -> bool:
        """Hints count only if all fit: of input_0 and input_1, one may match by chance."""
        return len(set(hints)) == len(hints) and all(hint in self for hint in hints)


def ready(origin: str, value: object) -> Item:
    return Item(origin, lambda declared: value)
