"""An unpickler for arrays, PyTorch's tensors and plain containers, which imports and calls nothing.

Restricting `pickle.Unpickler.find_class` is not enough for a stranger's file: numpy's
`__setstate__` trusts its arguments, and the unpickler itself can be made to allocate gigabytes or
overflow the stack. So the opcodes are interpreted here, and arrays are rebuilt from their parts.
"""

import io
import math
import pickletools
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from reducer.files import limits
from reducer.files.elements import DType, check_size, checked_shape, from_bytes
from reducer.files.foreign import OLD_PYTORCH, PYTORCH
from reducer.files.refusal import FETCH_AGAIN, Refusal, gist
from reducer.files.tensors import torch_tensors
from reducer.graph.store import Array

_LITERALS = re.compile(r"(SHORT_)?(BIN)?(INT|LONG|FLOAT|STRING|UNICODE|BYTES)\d?|BYTEARRAY8")
_SINGLETONS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_SMALL_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_CALLABLES = {
    "numpy.dtype",
    "numpy.ndarray",
    "numpy.core.multiarray._reconstruct",
    "numpy.core.multiarray.scalar",
    "numpy.core.numeric._frombuffer",
    "numpy.core._internal._convert_to_stringdtype_kwargs",
    "collections.OrderedDict",
    "builtins.bytes",
    "builtins.bytearray",
    "_codecs.encode",
    *torch_tensors.CALLABLES,
}
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
_SAVE_ARRAYS = "Save plain arrays, with numpy.savez."


@dataclass(frozen=True)
class _Global:
    name: str


@dataclass(eq=False)
class _Box:
    """An array or dtype, which a pickle first creates and only later fills in."""

    value: Any = None


@dataclass
class _Budget:
    """Arrays that are all built from one memoized part could outgrow the file without bound."""

    left: int
    viewed: int = 0
    """Bytes of PyTorch's tensors, which may rightly be far more than their storages hold."""

    def spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise ValueError("its arrays hold far more than the file")


def unpickle(data: bytes, stored: Callable[[str], bytes] | None = None, size: int = 0) -> object:
    """Arrays, scalars, strings, lists and dicts. Tuples come back as lists.

    `stored` reads a PyTorch storage that lies beside the pickle, in a zip of `size` bytes.
    """
    machine = _Machine(_Budget(2 * len(data) + size + limits.MIB))
    try:
        with warnings.catch_warnings(action="ignore"):  # about escapes in old-style strings
            saved = machine.load(data)
        for key, storage in machine.unfilled.items():
            if stored is None:
                raise ValueError("the data of its tensors is in other files")
            _fill(storage, stored(key))
        return _unboxed(saved, 0, {})
    except _DAMAGE as error:
        raise Refusal(
            f"the pickle is truncated or damaged ({gist(error)}). {FETCH_AGAIN}"
        ) from None


def plain_dtype(code: object) -> DType:
    """The type for a code such as `<f4`. Records and dates are no tensors."""
    try:
        if isinstance(code, str) and re.fullmatch(r"[<>|=]?([biufcSUV][0-9]{1,7}|O[48]?)", code):
            return np.dtype("O" if "O" in code else code)
    except TypeError:
        pass
    raise Refusal(
        f"it holds an array whose elements are neither numbers nor strings. {_SAVE_ARRAYS}"
    )


class _Machine:
    def __init__(self, budget: _Budget) -> None:
        self._budget = budget
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        self.unfilled: dict[str, Array] = {}
        """PyTorch's storages by key. Their bytes come after the pickle, or beside it."""

    def load(self, data: bytes) -> Any:
        file = io.BytesIO(data)
        if not OLD_PYTORCH.match(data):
            return self._run(file)
        _magic, _version, platform, saved, keys = (self._run(file) for _ in range(5))
        if not platform["little_endian"]:
            raise Refusal(torch_tensors.BIG_ENDIAN)
        for key in keys:
            storage = self.unfilled.pop(key)
            file.seek(8, io.SEEK_CUR)  # its length, once more
            _fill(storage, file.read(storage.nbytes))
        if self.unfilled:
            raise ValueError("a tensor has no data")
        return saved

    def _run(self, file: io.BytesIO) -> Any:
        self._memo.clear()
        for opcode, argument, _ in pickletools.genops(file):
            self.step(opcode.name, argument)
        return self.stack.pop()

    def step(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                self._marks.append(len(stack))
            case "MEMOIZE" | "PUT" | "BINPUT" | "LONG_BINPUT":
                self._memo[len(self._memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "EMPTY_LIST" | "LIST" | "TUPLE":
                stack.append([] if opcode == "EMPTY_LIST" else self._since_mark())
            case "EMPTY_DICT" | "DICT":
                stack.append({} if opcode == "EMPTY_DICT" else _pairs(self._since_mark()))
            case "APPEND" | "APPENDS":
                items = self._pop(1) if opcode == "APPEND" else self._since_mark()
                list.extend(stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = self._pop(2) if opcode == "SETITEM" else self._since_mark()
                dict.update(stack[-1], _pairs(items))
            case "GLOBAL" | "STACK_GLOBAL":
                stack.append(_global(*(argument.split(" ") if argument else self._pop(2))))
            case "REDUCE":
                stack.append(self._call(*self._pop(2)))
            case "BINPERSID":
                stack.append(self._storage(stack.pop()))
            case "BUILD":
                state = stack.pop()
                self._build(stack[-1], state)
            case _ if opcode in _SMALL_TUPLES:
                stack.append(self._pop(_SMALL_TUPLES[opcode]))
            case _ if opcode in _SINGLETONS:
                stack.append(_SINGLETONS[opcode])
            case _ if _LITERALS.fullmatch(opcode):
                stack.append(argument)
            case _:
                raise Refusal(
                    f"the pickle holds more than arrays, lists and dicts ({opcode}). {_SAVE_ARRAYS}"
                )

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _since_mark(self) -> list[Any]:
        return self._pop(len(self.stack) - self._marks.pop())

    def _call(self, function: _Global, arguments: list[Any]) -> object:
        match function.name.rpartition(".")[2], arguments:
            case "dtype", [code, *_]:
                return _Box(code.value if isinstance(code, _Box) else plain_dtype(code))
            case "_convert_to_stringdtype_kwargs", _:
                return _Box(np.dtype(object))  # NumPy 2 pickles its strings as objects
            case "_reconstruct", [_Global("numpy.ndarray"), *_]:
                return _Box()
            case "scalar", [_Box(np.dtype() as dtype), data]:
                return _Box(self._array(data, dtype, [], "C"))
            case "_frombuffer", [data, _Box(np.dtype() as dtype), shape, "C" | "F" as order]:
                return _Box(self._array(data, dtype, shape, order))
            case "_frombuffer", [data, _Box(np.dtype() as dtype), shape, "K", axes]:
                return _Box(self._array(data, dtype, shape, "C").transpose(checked_shape(axes)))
            case "OrderedDict", []:
                return {}
            case "bytes" | "bytearray", []:
                return b""
            case "encode", [str(text), "latin1"]:
                return text  # left as it is: `_array` takes Python 2's bytes in this form anyway
            case "_rebuild_tensor_v2" | "_rebuild_tensor_v3", [_Box(np.ndarray()), *_]:
                parts = (each.value if isinstance(each, _Box) else each for each in arguments[:8])
                tensor = torch_tensors.view(*parts)
                self._budget.viewed += tensor.nbytes
                check_size(self._budget.viewed)
                return _Box(tensor)
            case "_rebuild_parameter" | "Size" | "device", [content, *_]:
                return content
            case "_load_from_bytes", [str() | bytes() as data]:  # a tensor in a plain pickle
                self._budget.spend(len(data))
                raw = data.encode("latin-1") if isinstance(data, str) else data
                if OLD_PYTORCH.match(raw):
                    return _Machine(self._budget).load(raw)
        raise ValueError(f"unexpected arguments to {function.name}")

    def _storage(self, reference: object) -> _Box:
        match reference:
            case ["storage", _Box(np.dtype() as dtype), str(key), _, int(count), *rest] if (
                count >= 0 and dtype.kind != "O" and not any(rest)
            ):
                if key not in self.unfilled:
                    self._budget.spend(count * dtype.itemsize)
                    self.unfilled[key] = np.zeros(count, dtype)
                return _Box(self.unfilled[key].view(dtype))
        raise ValueError("it refers to something other than a tensor's data")

    def _build(self, box: object, state: object) -> None:
        match box, state:
            case _Box(np.dtype() as dtype), [_, str(order), *_] if isinstance(box, _Box):
                box.value = dtype.newbyteorder(">") if order == ">" else dtype
            case _Box(None), [*_, shape, _Box(np.dtype() as dtype), int(fortran), data] if (
                isinstance(box, _Box)
            ):
                box.value = self._array(data, dtype, shape, "F" if fortran else "C")
            case dict(), dict():
                pass  # the attributes of a state_dict
            case _:
                raise ValueError("unexpected state")

    def _array(self, data: Any, dtype: DType, shape: object, order: str) -> Any:
        if dtype.kind != "O":
            if not isinstance(data, str | bytes | bytearray):
                raise ValueError("an array has no bytes")
            self._budget.spend(len(data))
            raw = data.encode("latin-1") if isinstance(data, str) else data
            return from_bytes(raw, dtype, shape, order)
        dims = checked_shape(shape)
        if not isinstance(data, list) or len(data) != math.prod(dims):
            raise ValueError("an array lacks elements")
        array = np.empty(len(data), object)
        done: dict[int, Any] = {}
        for index, item in enumerate(data):
            array[index] = _unboxed(item, 0, done)
            if isinstance(item, _Box) and getattr(item.value, "dtype", None) == np.dtype("O"):
                raise ValueError("arrays of objects nest")
        self._budget.spend(len(data) + sum(map(len, done.values())))
        return array.reshape(dims)


def _fill(storage: Array, data: bytes) -> None:
    if len(data) != storage.nbytes:
        raise ValueError("a tensor's data has the wrong length")
    storage.view(np.uint8)[:] = np.frombuffer(data, np.uint8)


def _pairs(items: list[Any]) -> dict[str | int, Any]:
    if not all(isinstance(key, str | int) for key in items[::2]):
        raise Refusal(f"the pickle has a dict whose keys are not names. {_SAVE_ARRAYS}")
    return dict(zip(items[::2], items[1::2], strict=True))


def _global(module: str, name: str) -> _Global | _Box:
    module = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
    path = module + "." + name
    if path in _CALLABLES:
        return _Global(path)
    if module == "ml_dtypes" and name in ml_dtypes.__all__ and re.match(r"b?float\d|u?int\d", name):
        return _Box(np.dtype(getattr(ml_dtypes, name)))
    if module in ("torch", "torch.storage") and torch_tensors.element_type(name) is not None:
        return _Box(torch_tensors.element_type(name))
    if f"{module}.".startswith(("torch.nn.", "torch.jit.", "__torch__.")):
        raise Refusal(f"it is {PYTORCH}")
    raise Refusal(
        f"the pickle needs {path[:200]!r}, and only dense arrays and tensors, lists and dicts are "
        f"loaded, since anything else could run code. Save a plain dict of them."
    )


def _unboxed(item: object, depth: int, done: dict[int, object]) -> object:
    """Shared parts stay shared: a small pickle can describe an exponentially large tree."""
    if depth > limits.BRACKET_DEPTH:
        raise Refusal(
            f"it nests more than {limits.BRACKET_DEPTH} deep, which is the limit. {_SAVE_ARRAYS}"
        )
    if isinstance(item, _Box):
        return item.value
    if isinstance(item, list) and id(item) not in done:
        done[id(item)] = [_unboxed(each, depth + 1, done) for each in item]
    elif isinstance(item, dict) and id(item) not in done:
        done[id(item)] = {key: _unboxed(each, depth + 1, done) for key, each in item.items()}
    return done[id(item)] if isinstance(item, list | dict) else item
