"""Delta debugging over a ranked list: which few of its items are enough.

Nodes are needed in chains, of which a part gains nothing. So adding one at a time would stall.
"""

from collections.abc import Callable, Iterator, Sequence

Enough = Callable[[Sequence[str]], bool]


def grow(ranked: Sequence[str], enough: Enough) -> list[str] | None:
    """The first 0, 1, 2, 4... items that are enough. None if all of them are not."""
    count = 0
    while not enough(ranked[:count]):
        if count >= len(ranked):
            return None
        count = max(1, 2 * count)
    return list(ranked[:count])


def prune(ranked: Sequence[str], enough: Enough) -> Iterator[list[str]]:
    """Ever shorter lists that are enough, dropping runs of items from the least likely up.

    A run doubles when it can go and halves when it cannot, so a list costs about one try for each
    item that is needed, and a few for each stretch of those that are not.
    """
    items, end, size = list(ranked), len(ranked), max(1, len(ranked) // 4)
    while end:
        size = min(size, end)
        if enough(rest := items[: end - size] + items[end:]):
            items, end, size = rest, end - size, 2 * size
            yield items
        elif size > 1:
            size //= 2
        else:
            end -= 1
