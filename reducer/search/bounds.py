"""Finds where a failure ends, in a row of releases that leads away from one that fails.

Each try costs a download. A release that cannot be judged says nothing of those behind it, but
such releases come in long runs, as the old ones that lack an operator do. So the search keeps
to the side of the run that it knows, and looks behind it only a few times.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

Standing: TypeAlias = Literal["good", "bad", "skipped"]
LOOKS_BEHIND = (0.0, 0.5, 1.0)
"""Where in what lies behind a skipped release to try: next to it, halfway, and at the far end."""


@dataclass(frozen=True)
class Bound:
    bad: str | None
    """The last that fails before `good`. None if that is the release that the row starts from."""
    good: str | None
    between: tuple[str, ...]
    """None of these could be judged. Without a good release, they reach to the row's end."""


def find_bound(
    row: Sequence[str], judge: Callable[[str], Standing], *, far_end_first: bool = False
) -> Bound:
    """`far_end_first` settles it in one try where the whole row is likely to fail."""
    bad, good, looks = -1, len(row), 0
    skipped = set[int]()
    while untried := [at for at in range(bad + 1, good) if at not in skipped]:
        walls = sorted(at for at in skipped if bad < at < good)
        near = range(bad + 1, walls[0] if walls else good)
        far = range(walls[-1] + 1, good) if walls and good < len(row) else ()
        if far_end_first:
            at, far_end_first = untried[-1], False
        elif stretch := near or far:
            at = stretch[len(stretch) // 2]
        elif looks < len(LOOKS_BEHIND):
            at = untried[round(LOOKS_BEHIND[looks] * (len(untried) - 1))]
            looks += 1
        else:
            break
        match judge(row[at]):
            case "skipped":
                skipped.add(at)
            case "bad":
                bad, looks = at, 0
            case "good":
                good, looks = at, 0
    found = (row[at] if 0 <= at < len(row) else None for at in (bad, good))
    return Bound(next(found), next(found), tuple(row[bad + 1 : good]))
