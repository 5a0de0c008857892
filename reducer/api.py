"""The public functions, whose keywords mirror the flags. See docs/reference/python.md."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from reducer.commands.head_start import head_start
from reducer.commands.repair_result import RepairResult
from reducer.commands.result import Result
from reducer.commands.settings import BackendChoice, PathLike, Settings, Tensors, TransformChoice

if TYPE_CHECKING:
    from onnx import ModelProto

    from reducer.commands.check import Comparison
    from reducer.commands.search_loop import Steer
    from reducer.search.events import Listener

_LISTS = ("transforms", "inputs", "only_outputs", "passes", "skip", "keep", "fail_patterns")
"""The keywords that also take a single item."""


class CheckOptions(TypedDict, total=False):
    backend: BackendChoice
    reference: BackendChoice
    transforms: TransformChoice | Sequence[TransformChoice]
    check_command: Sequence[str]
    fail_codes: Sequence[int]
    fail_patterns: Sequence[str]
    inputs: Tensors | Sequence[Tensors]
    expected: Tensors
    shapes: Mapping[str, Sequence[int]]
    ranges: Mapping[str, tuple[float, float]]
    seed: int
    rtol: float
    atol: float
    only_outputs: Sequence[str]
    reduce_rounding: bool
    timeout: float
    repeat: int
    memory_limit: int


class ReduceOptions(CheckOptions, total=False):
    output: PathLike
    overwrite: bool
    resume: bool
    anonymize: bool
    passes: Sequence[str]
    skip: Sequence[str]
    keep: Sequence[str]
    max_checks: int
    time_limit: float
    jobs: int


class RepairOptions(TypedDict, total=False):
    to: str
    fix_sizes: bool
    backend: BackendChoice
    reference: BackendChoice
    inputs: Tensors | Sequence[Tensors]
    shapes: Mapping[str, Sequence[int]]
    ranges: Mapping[str, tuple[float, float]]
    seed: int
    rtol: float
    atol: float
    timeout: float
    repeat: int
    memory_limit: int
    output: PathLike
    overwrite: bool
    resume: bool
    keep: Sequence[str]
    max_checks: int
    time_limit: float
    jobs: int


def reduce(
    model: "PathLike | ModelProto",
    after: "PathLike | ModelProto | None" = None,
    **options: Unpack[ReduceOptions],
) -> Result:
    """Reduce a failing model and write the result folder. Raises InputError on bad input."""
    return run_reduce(_settings(model, options, ReduceOptions, after=after), _ignore)[0]


def check(
    model: "PathLike | ModelProto",
    after: "PathLike | ModelProto | None" = None,
    *,
    layers: bool = False,
    **options: Unpack[CheckOptions],
) -> "Comparison":
    """Compare the backend with the reference, and write nothing. Raises InputError on bad input."""
    return run_check(_settings(model, options, CheckOptions, after=after, layers=layers), _ignore)


def bisect(model: "PathLike | ModelProto", **options: Unpack[ReduceOptions]) -> Result:
    """Reduce, and find the releases that broke and fixed it. Raises InputError on bad input."""
    with head_start(_settings(model, options, ReduceOptions), to_reduce=True) as started:
        from reducer.commands.bisect import bisect_releases

        return bisect_releases(started, _ignore)


def repair(model: "PathLike | ModelProto", **options: Unpack[RepairOptions]) -> RepairResult:
    """Write the whole model, changed so that it works. Raises InputError on bad input."""
    settings = _settings(model, options, RepairOptions, repairs=True)
    with head_start(settings, to_reduce=False) as started:
        from reducer.commands.repair import repair_model

        return repair_model(started, _ignore)


# What follows is private. Each imports the heavy code only once the backends have their head start.


def run_reduce(
    settings: Settings, listener: "Listener", steer: "Steer | None" = None, *, each: bool = False
) -> list[Result]:
    with head_start(settings, to_reduce=True) as started:
        from reducer.commands.reduce import reduce_model

        return reduce_model(started, listener, steer, each=each)


def run_check(settings: Settings, listener: "Listener") -> "Comparison":
    with head_start(settings, to_reduce=False) as started:
        from reducer.commands.check import compare_backends

        return compare_backends(started, listener)


def _settings(
    model: "PathLike | ModelProto", options: Mapping[str, Any], known: type, **more: Any
) -> Settings:
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        if name not in known.__annotations__:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if name in _LISTS and (isinstance(value, str | os.PathLike | Mapping) or callable(value)):
            given[name] = [value]
    return Settings(model=model, **given, **more)


def _ignore(event: object) -> None:
    pass
