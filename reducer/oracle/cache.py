"""What the checks of a run have shown, and the last few values that they were made from."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from cachetools import LRUCache

from reducer.graph.case import Case
from reducer.oracle.failure import Observation

Item = TypeVar("Item")


class Cache:
    def __init__(self) -> None:
        self.observations: dict[str, Observation] = {}
        """By the case's content hash, and how it was checked."""
        self.on_change: Callable[[str, Observation | None], None] = lambda key, observation: None
        """None stands for an observation that is forgotten."""
        self._recent: dict[str, LRUCache[Hashable, Any]] = {}

    def remember(self, key: str, observation: Observation) -> None:
        self.observations[key] = observation
        self.on_change(key, observation)

    def forget_after(self, count: int) -> None:
        """Keep only the first `count` observations, as when a person takes an answer back."""
        self._recent.clear()
        for key in list(self.observations)[count:]:
            del self.observations[key]
            self.on_change(key, None)

    def recent(self, kind: str, size: int, key: Hashable, make: Callable[[], Item]) -> Item:
        """Values can be gigabytes, so of each kind only the last `size` are kept."""
        if kind not in self._recent or self._recent[kind].maxsize < size:
            self._recent[kind] = LRUCache(size)
        if key not in (items := self._recent[kind]):
            items[key] = make()
        item: Item = items[key]
        return item

    def recent_of(
        self, case: Case, kind: str, size: int, key: Hashable, make: Callable[[], Item]
    ) -> Item:
        """The same, where the parts that are cut from a large model must not push its own out."""
        return self.recent(f"large {kind}" if case.is_large else kind, size, key, make)
