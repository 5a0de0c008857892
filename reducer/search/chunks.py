"""Delta debugging's sweep: halves of a list, then quarters, down to single items."""

from collections.abc import Callable, Sequence

from reducer.search.proposal import Cursor, Edit, Proposal


def sweep_chunks(
    items: Sequence[str], cursor: Cursor, remove: Callable[[Sequence[str]], Edit]
) -> Proposal | None:
    """The next chunk to remove. The cursor is (chunk size, start); a taken chunk's items go."""
    half = (len(items) + 1) // 2
    size, start = cursor or (half, 0)
    if size > half:
        size, start = half, 0
    if start >= len(items):
        if size <= 1:
            return None
        size, start = (size + 1) // 2, 0
    return Proposal(remove(items[start : start + size]), (size, start + size), (size, start))


def listed(names: Sequence[str]) -> str:
    if len(names) <= 3:
        return ", ".join(names)
    return f"{len(names)} nodes, {names[0]} to {names[-1]}"
