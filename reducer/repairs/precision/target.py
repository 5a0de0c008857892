"""What the search needs to know of a lower precision."""

from collections.abc import Mapping, Set
from typing import Protocol

from onnx import ModelProto, NodeProto, TensorProto


class Target(Protocol):
    @property
    def model(self) -> ModelProto:
        """In float32."""

    @property
    def convertible(self) -> Mapping[str, NodeProto]:
        """The nodes that the search chooses among, by name and in the model's order."""

    def write(self, kept: Set[str]) -> ModelProto:
        """The model with all but these nodes converted."""

    def left_out(self) -> list[str]:
        """Notes on what is not convertible, though one might expect it."""

    def twin(self, node: NodeProto, taken: set[str]) -> tuple[list[NodeProto], list[TensorProto]]:
        """Nodes and weights that give the node's first result, were it the only one converted.

        The last node gives that result, in float32. The nodes' results get names not `taken`.
        """
