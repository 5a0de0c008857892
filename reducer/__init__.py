"""Reduces an ONNX model that fails on a compiler or runtime to the few nodes that show why.

The names in `__all__` are the whole public API. Every submodule is private.
"""

from typing import TYPE_CHECKING, Any

from reducer.api import bisect, check, reduce, repair
from reducer.commands.repair_result import RepairResult
from reducer.commands.result import Result
from reducer.errors import InputError
from reducer.version import __version__

if TYPE_CHECKING:
    from reducer.commands.check import Comparison

__all__ = [
    "Comparison",
    "InputError",
    "RepairResult",
    "Result",
    "__version__",
    "bisect",
    "check",
    "reduce",
    "repair",
]


def __getattr__(name: str) -> Any:
    if name != "Comparison":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from reducer.commands.check import Comparison  # it brings in numpy and onnx, which take time

    return Comparison
