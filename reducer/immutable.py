"""A frozen dataclass that is quick to define, for the many private ones.

`dataclass(frozen=True)` compiles six methods for each class, which in all took a tenth of a short
run. Here only `__init__` is compiled and the rest are shared. It is mypy that refuses assignments.
"""

from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, TypeVar, dataclass_transform

Class = TypeVar("Class", bound=type)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def immutable(cls: Class) -> Class:
    """Instances are equal, and hash alike, if their fields do."""
    for name, method in (("__eq__", _equal), ("__hash__", _hash)):
        setattr(cls, name, method)
    return immutable_by_identity(cls)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def immutable_by_identity(cls: Class) -> Class:
    """As `immutable`, but an instance is equal only to itself."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # or one is made from the signature, slowly
    setattr(cls, "__repr__", _spelled)  # noqa: B010
    dataclass(cls, eq=False, repr=False)
    return cls


@cache
def _compared_names(cls: type) -> tuple[str, ...]:
    return tuple(each.name for each in fields(cls) if each.compare)


def _compared(instance: Any) -> tuple[Any, ...]:
    return tuple([getattr(instance, name) for name in _compared_names(instance.__class__)])


def _equal(first: Any, second: Any) -> Any:
    if first.__class__ is not second.__class__:
        return NotImplemented
    return _compared(first) == _compared(second)


def _hash(instance: Any) -> int:
    return hash(_compared(instance))


def _spelled(instance: Any) -> str:
    shown = (f"{f.name}={getattr(instance, f.name)!r}" for f in fields(instance) if f.repr)
    return f"{type(instance).__qualname__}({', '.join(shown)})"
