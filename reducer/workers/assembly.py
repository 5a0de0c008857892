"""Puts a backend together from what the user named."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from reducer.workers.backend import Backend, Runtime, Tool
from reducer.workers.in_process import Function, TransformFunction
from reducer.workers.spec import parse_spec
from reducer.workers.transform_spec import parse_transform, parts_of
from reducer.workers.worker import Adapter

Choice: TypeAlias = str | os.PathLike[str] | Callable[..., Any]
"""A SPEC, or a Python function."""


def backend_of(choice: Choice, transforms: Sequence[Choice] = ()) -> Backend:
    if callable(choice):
        return after(transforms, Function(choice))
    named = parse_spec(choice)
    *implied, runtime = map(Adapter, parts_of(named))
    tools = (*map(_tool, transforms), *map(Tool, implied))
    return Backend(runtime, transforms=tools, alias=named if implied else None)


def after(transforms: Sequence[Choice], runtime: Runtime) -> Backend:
    return Backend(runtime, transforms=tuple(map(_tool, transforms)))


def _tool(choice: Choice) -> Tool:
    return Tool(TransformFunction(choice) if callable(choice) else Adapter(parse_transform(choice)))
