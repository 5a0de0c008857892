"""A place as users get it, from `check` and in result.json. This imports nothing heavy."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Place:
    """A few nodes that get the right inputs, and whose result is not the right one.

    docs/reference/two-models.md describes every field.
    """

    node: str
    position: int
    before: tuple[str, ...] = ()
    after: tuple[str, ...]
    operators_before: tuple[str, ...] = ()
    operators_after: tuple[str, ...]
    inputs: tuple[str, ...]
    result: str
    error: float | None
    """None for a NaN, an infinity or another shape."""
    effect: float | None = None
    """Likewise; and also where `share` is None, as it was not measured."""
    share: float | None = None
    differs: bool
    changes: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    source_lines: tuple[str, ...] = ()


def finite(number: float | None) -> float | None:
    return number if number is not None and number < float("inf") else None
