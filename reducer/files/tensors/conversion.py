"""Converts a value to its declared type where that is harmless, and refuses where it is not."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto

from reducer.files import limits
from reducer.files.elements import (
    Dims,
    DType,
    bits,
    checked_shape,
    declared_dims,
    declared_type,
    fits,
    map_parts,
    spell,
    spell_declared,
)
from reducer.files.refusal import Refusal
from reducer.graph.dtypes import integer_range, is_float, is_integer, is_string
from reducer.graph.store import Array, Value, element_type

_PLAIN = (bool, int, float, complex, str, bytes)
_WHOLE = re.compile(r"-?[0-9]{1,19}")
_SPELLED_FLOATS = {
    "nan",
    "inf",
    "-inf",
    "+inf",
    "infinity",
    "-infinity",
}  # JSON has no such numbers


@dataclass
class Conversion:
    """Of one value. `changes` tells what was done to it."""

    check_shape: bool = True
    changes: list[str] = field(default_factory=list)
    _listed_values: int = 0

    def value(self, found: object, declared: TypeProto) -> Value:
        if declared.HasField("optional_type"):
            return None if found is None else self.value(found, declared.optional_type.elem_type)
        if declared.HasField("sequence_type"):
            if isinstance(found, np.ndarray) and found.ndim:
                self._note("split along its first axis into a sequence")
            elif not isinstance(found, list | tuple):
                raise _mismatch(declared, _kind_of(found), "Give a list of arrays.")
            self._spend(len(found))
            return [self.value(item, declared.sequence_type.elem_type) for item in found]
        if declared.HasField("map_type"):
            return self._map(found, declared)
        if declared.WhichOneof("value") not in ("tensor_type", None):
            raise Refusal("sparse tensors are not supported. Export it with dense tensors.")
        typed = hasattr(found, "__array__")
        array = self._typed(found, declared) if typed else self._listed(found, declared)
        array = self._shaped(array, declared)
        dtype = declared_type(declared)
        if dtype is None:
            dtype = _own_type(array, declared)
        if is_string(dtype) or is_string(array.dtype):
            return _strings(array, dtype, declared)
        if array.dtype != dtype:
            converted = _cast(array, dtype, declared, typed)
            if typed:
                origin = "raw bytes" if array.dtype.name.startswith("void") else array.dtype.name
                self._note(f"converted from {origin} to {dtype.name}")
            array = converted
        return np.asarray(array, order="C")

    def _map(self, found: object, declared: TypeProto) -> Value:
        """As `graph/maps.py` holds it, which is also how a .pb arrives."""
        key_type, value_type = map_parts(declared)
        if isinstance(found, Mapping):
            found = [list(found), list(found.values())]
            if key_type.tensor_type.elem_type != TensorProto.STRING:  # JSON's keys are all strings
                found[0] = [int(key) if _WHOLE.fullmatch(str(key)) else key for key in found[0]]
        elif not (isinstance(found, list) and list(map(type, found)) == [np.ndarray] * 2):
            raise _mismatch(declared, _kind_of(found), 'Give a dict, as in {"a": 0.5}.')
        keys, values = (np.asarray(x) for x in map(self.value, found, (key_type, value_type)))
        distinct, order = np.unique(keys, return_index=True)
        if not distinct.shape == keys.shape == values.shape:
            raise _mismatch(declared, "a key without exactly one value", "Give one for each.")
        return [distinct, values[order]]

    def _typed(self, found: object, declared: TypeProto) -> Array:
        try:
            array = np.asarray(found)
        except (TypeError, ValueError, RuntimeError):  # such as a tensor on another device
            raise _mismatch(declared, _kind_of(found), "Give a numpy array.") from None
        if array.dtype.kind == "T":  # NumPy 2's StringDType
            array = array.astype(object)
        if array.dtype.kind == "O" and not all(isinstance(x, str | bytes) for x in array.flat):
            return self._listed(array.tolist(), declared)
        if not array.dtype.isnative:
            self._note("converted from big-endian")
            array = array.astype(array.dtype.newbyteorder("="))
        if array.flags.f_contiguous and not array.flags.c_contiguous:
            self._note("converted from Fortran order")
        return array

    def _listed(self, found: object, declared: TypeProto) -> Array:
        """Python's lists and scalars. numpy alone would turn [1, "a"] into strings."""
        shape: list[int] = []
        level = [found]
        while level and all(isinstance(item, list | tuple) for item in level):
            rows: list[list[object]] = level  # type: ignore[assignment]
            if len({len(row) for row in rows}) > 1 or len(shape) == limits.RANK:
                raise _mismatch(declared, "lists of unequal length or too deep", "Correct them.")
            shape.append(len(rows[0]))
            self._spend(len(rows) * len(rows[0]))
            level = [item for row in rows for item in row]
        dtype = declared_type(declared)
        if level and all(isinstance(item, np.ndarray) and item.ndim for item in level):
            raise _mismatch(declared, "a list of arrays", "Stack them into one.")
        scalars = list(_scalars(level, declared))
        kinds = {type(item) for item in scalars}
        if kinds & {str, bytes}:
            if not kinds <= {str, bytes}:
                raise _mismatch(declared, "strings among numbers", "Give one or the other.")
            return np.array(scalars, object).reshape(shape)
        if not scalars:
            dims = declared_dims(declared) or ()  # [] cannot spell the sizes after the empty axis
            shape += [dim if isinstance(dim, int) else 0 for dim in dims[len(shape) :]]
            return np.zeros(0, dtype).reshape(checked_shape(shape))
        return _numbers(scalars, declared).reshape(shape)

    def _shaped(self, array: Array, declared: TypeProto) -> Array:
        dims = declared_dims(declared)
        if dims is None or fits(array.shape, dims):
            return array
        shape = _with_leading_ones(array.shape, dims)
        if fits(shape, dims) and len(shape) <= limits.RANK:
            self._note(f"reshaped from {list(array.shape)} to {list(shape)}")
            return array.reshape(shape)
        if not self.check_shape:
            return array
        raise _mismatch(declared, spell(array.dtype, array.shape), "Give a tensor of that shape.")

    def _spend(self, count: int) -> None:
        self._listed_values += count
        if self._listed_values > limits.LISTED_VALUES:
            raise Refusal(
                f"it lists more than {limits.LISTED_VALUES:,} values, which is the limit. Save "
                "them as an array, with numpy.savez."
            )

    def _note(self, change: str) -> None:
        if change not in self.changes:
            self.changes.append(change)


def _numbers(numbers: list[Any], declared: TypeProto) -> Array:
    array, dtype = np.array(numbers), declared_type(declared)
    if array.dtype.kind == "O":
        raise _mismatch(declared, "a whole number beyond 64 bits", "Correct it.")
    if array.dtype.kind != "f" or dtype is None or not is_integer(dtype):
        return array
    # numpy holds whole numbers as reals beside a real, or on both sides of 2**63.
    if all(type(number) is int and number >= 0 for number in numbers):
        return np.array(numbers, np.uint64)
    for number, held in zip(numbers, array.tolist(), strict=True):
        if type(number) is int and number != held:
            found = f"reals beside {number}, which a real cannot hold"
            raise _mismatch(declared, found, "Write them all as whole numbers.")
    return array


def _scalars(items: list[object], declared: TypeProto) -> Iterator[object]:
    dtype = declared_type(declared)
    real = dtype is not None and is_float(dtype)
    for item in items:
        if isinstance(item, np.ndarray | np.generic) and not item.ndim:
            item = item.item()
        if type(item) not in _PLAIN:
            found = "lists of unequal depth" if isinstance(item, list) else _kind_of(item)
            raise _mismatch(declared, found, "Give an array, or nested lists of values.")
        spelled = real and isinstance(item, str) and item.lower() in _SPELLED_FLOATS
        yield float(item) if spelled else item  # type: ignore[arg-type]


def _with_leading_ones(shape: tuple[int, ...], dims: Dims) -> tuple[int, ...]:
    """The shape at the declared rank, where only a batch of one, or a scalar's axes, differ."""
    surplus = len(shape) - len(dims)
    if surplus > 0:
        return shape[surplus:] if set(shape[:surplus]) == {1} else shape
    padded = (1,) * -surplus + shape
    # Three values for [rows, columns] may as well be a column as a row.
    return shape if shape and fits(shape + (1,) * -surplus, dims) and set(shape) != {1} else padded


def _own_type(array: Array, declared: TypeProto) -> DType:
    try:
        element_type(array)
    except (KeyError, ValueError):
        raise _mismatch(declared, array.dtype.name, "Give a type that ONNX has.") from None
    return array.dtype


def _strings(array: Array, dtype: DType, declared: TypeProto) -> Array:
    if not is_string(dtype) or not is_string(array.dtype):
        raise _mismatch(declared, spell(array.dtype, array.shape), "Give a tensor of that type.")
    try:
        if (
            array.dtype.kind == "U"
            and np.frombuffer(array.tobytes(), np.uint32).max(initial=0) > 0x10FFFF
        ):
            raise UnicodeError
        encoded = (item if isinstance(item, bytes) else item.encode() for item in array.flat)
        return np.array([item.decode() for item in encoded], object).reshape(array.shape)
    except UnicodeError:
        raise _mismatch(declared, "text that is not valid Unicode", "Encode it as UTF-8.") from None


def _cast(array: Array, dtype: DType, declared: TypeProto, typed: bool) -> Array:
    source = array.dtype
    found = spell(source, array.shape)
    exotic = dtype.isbuiltin != 1  # from ml_dtypes
    if source.name.startswith("void"):  # how numpy saves the types that it does not know
        if source.itemsize != dtype.itemsize or not exotic or source.fields:
            raise _mismatch(declared, found, "Give a tensor of that type.")
        return array.view(dtype)
    if source.kind in "mM" or (source.kind == "c" and dtype.kind != "c"):
        raise _mismatch(declared, found, "Give a tensor of that type.")
    if (
        typed
        and exotic
        and is_float(dtype)
        and is_integer(source)
        and source.itemsize == dtype.itemsize
    ):
        raise _mismatch(
            declared, f"{found}, which may be values or bit patterns", "Save the values as float32."
        )
    with np.errstate(all="ignore"):
        wide = array if source.isbuiltin == 1 else array.astype(np.float64)
        converted = (wide.astype(np.float64) if exotic else wide).astype(dtype)
        lost = _lost(wide, converted, typed)
    if lost.any():
        example = wide[lost].flat[0] if wide.ndim else wide[()]
        raise _mismatch(
            declared,
            f"{found} with values that {dtype.name} cannot hold, such as {example}",
            "Convert it yourself if that loss is meant.",
        )
    return converted


def _lost(values: Array, converted: Array, typed: bool) -> Array:
    """Where a cast did more than round a real number to 16 bits or more."""
    dtype = converted.dtype
    if dtype.kind == "b" or is_integer(dtype):
        low, high = (0, 1) if dtype.kind == "b" else integer_range(dtype)
        if values.dtype.kind == "f":
            real = values.astype(np.float64)
            return np.asarray(
                ~((real >= low) & (real < float(high + 1)) & (real == np.floor(real)))
            )
        least, most = (0, 1) if values.dtype.kind == "b" else integer_range(values.dtype)
        return np.asarray((values < max(low, least)) | (values > min(high, most)))
    back = converted if dtype.isbuiltin == 1 else converted.astype(np.float64)
    if bits(dtype) >= 16 and (values.dtype.kind in "fc" or not typed):
        return np.asarray(np.isfinite(values) & ~np.isfinite(back))
    if values.dtype.kind == "f":
        return np.asarray((back != values) & ~(np.isnan(back) & np.isnan(values)))
    return np.asarray(~np.isfinite(back) | (back.real.astype(values.dtype) != values))


def _kind_of(found: object) -> str:
    if isinstance(found, np.ndarray):
        return spell(found.dtype, found.shape)
    return "no value" if found is None else f"a {type(found).__name__.lstrip('_')}"


def _mismatch(declared: TypeProto, found: str, remedy: str) -> Refusal:
    return Refusal(f"expected {spell_declared(declared)}, found {found}. {remedy}")
