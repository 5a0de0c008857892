"""Caches of functions that take a run's cases. These can be gigabytes, and must not outlive it."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from functools import _lru_cache_wrapper as Cached

Answer = TypeVar("Answer")

_caches: "list[Cached[Any]]" = []


def run_cache(size: int) -> "Callable[[Callable[..., Answer]], Cached[Answer]]":
    """As `lru_cache`, for a function that is defined once."""

    def decorate(function: Callable[..., Answer]) -> "Cached[Answer]":
        _caches.append(cached := lru_cache(size)(function))
        return cached

    return decorate


def clear_run_caches() -> None:
    for each in _caches:
        each.cache_clear()
