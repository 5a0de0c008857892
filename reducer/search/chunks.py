"""Delta debugging's sweep: halves of a list, then quarters, down to single items."""

from collections.abc import Callable, Sequence

from reducer.search.proposal import Cursor, Edit, Proposal

SHORT, LONG = 12, 24


def sweep_chunks(
    items: Sequence[str],
    cursor: Cursor,
    remove: Callable[[Sequence[str]], Edit],
    *,
    coarse: bool = False,
    singly: bool = False,
) -> Proposal | None:
    """The next chunk to remove. The cursor is (chunk size, start); a taken chunk's items go.

    A `coarse` sweep is for long lists only, and ends at eighths. With `singly`, a short list is
    tried item by item alone.
    """
    if coarse and len(items) <= LONG:
        return None
    half = 1 if singly and len(items) <= SHORT else (len(items) + 1) // 2
    size, start = cursor or (half, 0)
    if size > half:
        size, start = half, 0
    if start >= len(items):
        if size <= (-(-len(items) // 8) if coarse else 1):
            return None
        size, start = (size + 1) // 2, 0
    return Proposal(remove(items[start : start + size]), (size, start + size), (size, start))


def listed(names: Sequence[str]) -> str:
    if len(names) <= 3:
        return ", ".join(names)
    return f"{len(names)} nodes, {names[0]} to {names[-1]}"
