"""The last few answers, by key. Unlike `lru_cache`, it can be looked into and told answers."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Recent(Generic[Item]):
    def __init__(self, size: int) -> None:
        self._size = size
        self._items: dict[Hashable, Item] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._items

    def get(self, key: Hashable, make: Callable[[], Item]) -> Item:
        return self.put(key, self._items[key] if key in self._items else make())

    def put(self, key: Hashable, item: Item) -> Item:
        self._items.pop(key, None)
        self._items[key] = item
        if len(self._items) > self._size:
            del self._items[next(iter(self._items))]
        return item

    def clear(self) -> None:
        self._items.clear()
