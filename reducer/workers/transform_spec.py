"""The SPEC of a transform: a built-in tool, a file or a command. It imports nothing heavy."""

import os
import shlex
from dataclasses import replace

from reducer.errors import InputError
from reducer.workers.spec import (
    COMMAND,
    DEFAULT_BACKEND,
    DEFAULT_REFERENCE,
    TRANSFORM_FILES,
    Spec,
    parse_spec,
)

PLACEHOLDERS = ("{model}", "{output}")


def parse_transform(text: str | os.PathLike[str]) -> Spec:
    text = os.fspath(text)
    if not any(each in text for each in PLACEHOLDERS):
        return parse_spec(text, "transform")
    if not all(each in text for each in PLACEHOLDERS):
        raise InputError(
            "A command for --transform needs both {model}, which it reads, and {output}, which it "
            "writes."
        )
    try:
        shlex.split(text)
    except ValueError as error:
        raise InputError(f"--transform {text!r}: {str(error).lower()}.") from None
    options = {"run": text, "cwd": os.getcwd()}
    return Spec(COMMAND, TRANSFORM_FILES / "command.py", options, role="transform")


def default_backend(is_rewritten: bool) -> str:
    """For a rewritten model it optimizes nothing, so that only the rewrite is on trial."""
    return DEFAULT_REFERENCE if is_rewritten else DEFAULT_BACKEND


def parts_of(backend: Spec) -> list[Spec]:
    """What runs, in order. The backend `ort-transformers` is that transform, and then `ort`."""
    if backend.role == "backend":
        return [backend]
    tool, session = dict(backend.options), {}
    session["opt"] = tool.pop("opt", "none").lower()
    if tool.get("use_gpu", "").lower() in ("true", "1"):
        session["provider"] = tool.pop("provider", "cuda")
    ort = parse_spec(DEFAULT_REFERENCE)
    runtime = replace(backend, name=ort.name, adapter=ort.adapter, role=ort.role, options=session)
    return [replace(backend, options=tool), runtime]
