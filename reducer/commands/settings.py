"""Everything that a user can ask of a run. It imports nothing heavy, so that --help is quick."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from reducer.errors import InputError

if TYPE_CHECKING:
    from onnx import ModelProto

    from reducer.workers.fork_server import ForkServer
    from reducer.workers.workers import Workers

PathLike: TypeAlias = str | os.PathLike[str]
BackendChoice: TypeAlias = PathLike | Callable[["ModelProto", dict[str, Any]], Any]
TransformChoice: TypeAlias = PathLike | Callable[..., Any]
Tensors: TypeAlias = PathLike | Mapping[str, Any]

PRECISIONS = {"fp16": "float16", "bf16": "bfloat16", "int8": "int8"}
"""What --to takes, and how a sentence spells it."""
_FOR_ONE_MODEL = {
    "transforms": "--transform",
    "check_command": "--check",
    **{name: f"--{name}" for name in ("expected", "layers", "anonymize", "passes", "skip", "keep")},
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The fields mean what the flags of the same names mean; see docs/reference/usage.md."""

    model: "PathLike | ModelProto"
    after: "PathLike | ModelProto | None" = None
    """A second model, to compare with the first."""
    backend: BackendChoice | None = None
    reference: BackendChoice | None = None
    transforms: Sequence[TransformChoice] = ()
    check_command: Sequence[str] = ()
    fail_codes: Sequence[int] = ()
    fail_patterns: Sequence[str] = ()
    ask: Callable[[Path, Mapping[str, Any], Mapping[str, Any]], bool | None] | None = None
    """For --manual: a person is the backend."""

    inputs: Sequence[Tensors] = ()
    expected: Tensors | None = None
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    seed: int = 0

    rtol: float | None = None
    atol: float | None = None
    only_outputs: Sequence[str] = ()
    reduce_rounding: bool = False
    timeout: float | None = None
    repeat: int | None = None
    memory_limit: int | None = None
    """In megabytes."""
    layers: bool = False

    repairs: bool = False
    """The command is `repair`."""
    to: str | None = None
    fix_sizes: bool = False

    output: PathLike | None = None
    overwrite: bool = False
    resume: bool = False
    anonymize: bool = False
    passes: Sequence[str] = ()
    skip: Sequence[str] = ()
    keep: Sequence[str] = ()
    max_checks: int | None = None
    time_limit: float | None = None
    jobs: int | None = None
    workers: "Workers | None" = None
    """For triage: workers that stay warm from one model to the next."""
    fork_server: "ForkServer | None" = None
    """Set by `head_start`."""

    def __post_init__(self) -> None:
        for name in ("rtol", "atol", "seed"):
            _require(name, getattr(self, name), lambda value: value >= 0, "zero or more")
        for name in ("timeout", "repeat", "memory_limit", "max_checks", "time_limit", "jobs"):
            _require(name, getattr(self, name), lambda value: value > 0, "above zero")
        if self.to is not None and self.to not in PRECISIONS:
            raise InputError(f"--to must be one of {', '.join(PRECISIONS)}, not {self.to!r}.")
        if sum(map(bool, (self.backend, self.check_command, self.ask))) > 1:
            raise InputError("Give only one of --backend, --check and --manual.")
        if (self.fail_codes or self.fail_patterns) and not self.check_command:
            raise InputError("--fail-code and --fail-regex only mean something with --check.")
        if self.after is not None:
            for name, flag in _FOR_ONE_MODEL.items():
                if getattr(self, name):
                    raise InputError(f"{flag} works on one model, and two were given.")

    @property
    def is_rewritten(self) -> bool:
        return bool(self.transforms) or self.after is not None

    @property
    def model_name(self) -> str:
        if isinstance(self.model, str | os.PathLike):
            return Path(os.path.abspath(self.model)).name
        return "model"

    @property
    def folder(self) -> Path:
        ending = "repaired" if self.repairs else "reduced"
        return Path(self.output or f"{Path(self.model_name).stem}-{ending}")


def _require(name: str, value: float | None, holds: Callable[[float], bool], wanted: str) -> None:
    if value is not None and not (math.isfinite(value) and holds(value)):
        raise InputError(f"--{name.replace('_', '-')} must be {wanted}, not {value}.")
