"""The switches of a backend and its transforms, as one list of names.

A name belongs to each transform that lists it, since tools share passes, and else to the runtime.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from reducer.workers.backend import Backend, Tool
from reducer.workers.workers import Workers


def transform_switches(workers: Workers, backend: Backend) -> list[str]:
    listed = (name for tool in backend.transforms for name in _switches(workers, tool))
    return list(dict.fromkeys(listed))


def switched_off(workers: Workers, backend: Backend, names: Sequence[str]) -> Backend:
    *transforms, runtime = (
        replace(tool, switched=workers.call(tool, "switch_off", tool.options, own)) if own else tool
        for tool, own in _shares(workers, backend, names)
    )
    return replace(backend, switched=runtime.switched, transforms=tuple(transforms))


def workaround(workers: Workers, backend: Backend, names: Sequence[str]) -> str | None:
    """Code or flags that turn them off, for the user to paste."""
    parts = (
        workers.call(tool, "workaround", tool.options, own)
        for tool, own in _shares(workers, backend, names)
        if own
    )
    return "\n".join(map(str, filter(None, parts))) or None


def _switches(workers: Workers, tool: Tool) -> list[str]:
    return list(workers.call(tool, "switches", "", tool.options) or ())


def _shares(
    workers: Workers, backend: Backend, names: Sequence[str]
) -> Iterator[tuple[Tool, list[str]]]:
    """Each transform and then the runtime, with the names that are its own."""
    rest = list(names)
    for tool in backend.transforms:
        known = _switches(workers, tool)
        rest = [name for name in rest if name not in known]
        yield tool, [name for name in names if name in known]
    yield backend, rest
