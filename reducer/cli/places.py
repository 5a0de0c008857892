"""Prints the places where a model differs from another, or from saved activations."""

from collections.abc import Iterator, Sequence

from reducer.align.place import Place
from reducer.cli.terminal import Line, Styled, columns
from reducer.report import places as words

MOST_DIFFERENCES, MOST_RANKED = 10, 10


def differences(places: Sequence[Place]) -> Iterator[Line]:
    differing = [each for each in places if each.differs]
    for number, place in enumerate(differing[:MOST_DIFFERENCES], 1):
        yield f"{number}. {words.summary(place)}"
        yield from (f"   {line}" for line in words.details(place))
    if more := differing[MOST_DIFFERENCES:]:
        yield f"And {len(more)} more, which --json lists."


def ranking(
    places: Sequence[Place], copy: str | None, error: float | None, name: str
) -> list[Line]:
    """Empty unless the second model is a copy in a lower precision."""
    if not (copy and places):
        return []
    heading, *rows = columns([words.RANKING, *words.ranking(places[:MOST_RANKED])])
    most = f" Of {len(places):,} places, these cause the most:" * bool(places[MOST_RANKED:])
    opening = words.on_copy(copy, error, name) + most
    return [opening, Styled(heading, "dim"), *rows, words.RANKING_LEGEND]
