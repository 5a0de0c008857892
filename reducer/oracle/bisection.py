"""Finds how little of a list is enough, where each try costs a run."""

from collections.abc import Callable, Sequence


def shortest_start(items: list[str], is_enough: Callable[[Sequence[str]], bool]) -> list[str]:
    """Given that all of them are enough and none is too few: neither is tried."""
    too_few, enough = 0, len(items)
    while too_few + 1 < enough:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if is_enough(items[:middle]) else (middle, enough)
    return items[:enough]
