"""How a tensor may hold its partner's values: transposed, reshaped, narrowed or quantized."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

import numpy as np

from reducer.graph.arithmetic import requantizes
from reducer.graph.dtypes import integer_range, is_float, is_integer
from reducer.graph.recording import Recording
from reducer.graph.store import Array

_MOST_AXES = 5  # that are longer than 1: there are 120 orders of so many

Step = tuple[str, list[Array], dict[str, Any]]
"""An operator, with its constant operands and its attributes."""


@dataclass(frozen=True)
class Layout:
    """What is done to the partner's value, in this order. By default, nothing."""

    axes: tuple[int, ...] | None = None
    shape: tuple[int, ...] | None = None
    quantization: tuple[Array, Array] | None = None
    """A scale and a zero point."""

    @property
    def rearranges(self) -> bool:
        return self.shape is not None

    def arranged(self, partner: Array) -> Array:
        moved = partner if self.axes is None else partner.transpose(self.axes)
        return moved if self.shape is None else moved.reshape(self.shape)

    def applied(self, partner: Array, dtype: np.dtype[Any]) -> Array:
        """The partner's value, as the tensor would hold it."""
        value = self.arranged(partner)
        with np.errstate(all="ignore"):
            if self.quantization:
                scale, zero = self.quantization
                value = np.clip(np.rint(value / scale) + zero, *integer_range(dtype))
            return np.asarray(value).astype(dtype, copy=False)

    def dequantized(self, own: Array) -> Array:
        if self.quantization is None:
            return own
        scale, zero = self.quantization
        return np.asarray((own.astype(np.float32) - zero) * scale)

    def undone(self, own: Array, partner: Array) -> Array:
        """The tensor's value, as the partner would hold it."""
        value = self.dequantized(own)
        if self.rearranges and own.size == partner.size:
            axes = self.axes or range(partner.ndim)
            value = value.reshape(partner.transpose(axes).shape).transpose(np.argsort(axes))
        with np.errstate(all="ignore"):
            return value.astype(partner.dtype, copy=False)

    def steps_from(self, partner: Array) -> Iterator[Step]:
        """`applied` as operators, but for a last Cast."""
        if self.axes:
            yield "Transpose", [], {"perm": self.axes}
        if self.shape is not None and self.shape != partner.transpose(self._all(partner)).shape:
            yield "Reshape", [np.array(self.shape, np.int64)], {}
        if self.quantization:
            yield "QuantizeLinear", list(self.quantization), {}

    def steps_to(self, partner: Array) -> Iterator[Step]:
        """`undone` as operators, but for a last Cast."""
        if self.quantization:
            yield "DequantizeLinear", list(self.quantization), {}
        if self.shape not in (None, shape := partner.transpose(self._all(partner)).shape):
            yield "Reshape", [np.array(shape, np.int64)], {}
        if self.axes:
            yield "Transpose", [], {"perm": np.argsort(self.axes).tolist()}

    def _all(self, partner: Array) -> tuple[int, ...]:
        return self.axes or tuple(range(partner.ndim))

    def arrangements(self, partner: Array, own: Array) -> Iterator["Layout"]:
        """This layout, with each way to give the partner's elements the shape of `own`.

        Two tensors of one shape are never taken for transposed, which would excuse a wrong `perm`.
        """
        if partner.shape == own.shape:
            yield self
        elif partner.size == own.size:
            yield replace(self, shape=own.shape)
            ones = [at for at, size in enumerate(partner.shape) if size == 1]
            rest = tuple(at for at, size in enumerate(partner.shape) if size > 1)
            wanted = [size for size in own.shape if size > 1]
            for order in permutations(rest) if len(rest) <= _MOST_AXES else ():
                if order != rest and [partner.shape[at] for at in order] == wanted:
                    yield replace(self, axes=(*ones, *order), shape=own.shape)


def layout_of(recording: Recording, tensor: str) -> Layout:
    """Quantized, if an integer operator takes it with a scale and a zero point.

    What QuantizeLinear makes is passed over, as its operand already stands for the same values.
    """
    flow, value = recording.flow, recording.value(tensor)
    made_by = flow.nodes[flow.producer[tensor]].op_type if tensor in flow.producer else ""
    if not (isinstance(value, np.ndarray) and is_integer(value.dtype)) or "Quantize" in made_by:
        return Layout()
    for node in filter(requantizes, map(flow.nodes.__getitem__, flow.consumers.get(tensor, ()))):
        at = list(node.input).index(tensor)
        given = [
            np.asarray(recording.value(n)) for n in node.input[at + 1 :][:2] if recording.has(n)
        ]
        if [each.size for each in given] == [1, 1] and is_float(given[0].dtype):
            return Layout(quantization=(given[0].reshape(()), given[1].reshape(())))
    return Layout()
