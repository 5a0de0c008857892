"""Places in words, for the terminal and the reports alike. This imports nothing heavy."""

from collections import Counter
from collections.abc import Iterator, Sequence

from reducer.align.place import Place
from reducer.report.spelling import counted

MOST_LINES = 6
RANKING = ("share", "effect", "own error", "operators", "node")
RANKING_LEGEND = (
    "The own error is that of a place's result, when it gets the first model's values. The effect "
    "is how far that alone moves the outputs."
)


def percent(fraction: float | None) -> str:
    if fraction is None:
        return "not finite"
    return f"{100 * fraction:,.0f}%" if fraction >= 0.1 else f"{100 * fraction:.2g}%"


def operators(place: Place) -> str:
    """Such as "Pad + MaxPool → MaxPool"."""
    before, after = _joined(place.operators_before), _joined(place.operators_after) or "nothing"
    return f"{before} → {after}" if before and before != after else after


def on_differences(differing: Sequence[Place], names: Sequence[str], *, adds_up: bool) -> str:
    first = f"{operators(differing[0])}, at {differing[0].node}"
    if adds_up:
        return f"{names[0]} is too far from {names[1]}, and most of all through {first}."
    if differing[1:]:
        return f"{names[0]} differs from {names[1]} in {len(differing)} places, most in {first}."
    return f"{names[0]} differs from {names[1]} in one place: {first}."


def on_stretches(stretches: Sequence[Place]) -> str:
    first, more = stretches[0], counted(len(stretches) - 1, "later place")
    return (
        f"The model goes wrong between {_some(first.inputs) or 'its weights'}, the last to match, "
        f"and {first.result}, the first that does not"
        + f"; and again in {more}" * bool(stretches[1:])
        + "."
    )


def on_copy(copy: str, error: float | None, name: str) -> str:
    off = f"are off by {percent(error)}" if error is not None else "are not even finite"
    return f"{name} is a {copy} copy, and its outputs {off}."


def summary(place: Place) -> str:
    span = f"from {_some(place.inputs)} to" if place.inputs else "up to"
    error = f"is off by {percent(place.error)}"
    if place.error is None:
        error = "has another shape, or a NaN or infinity of its own"
    effect = f", which alone moves the outputs by {percent(place.effect)}"
    if place.effect is None:
        effect = ", which spoils the outputs" * (place.share is not None)
    return f"{operators(place)}, {span} {place.result}. That {error}{effect}."


def details(place: Place) -> Iterator[str]:
    yield from _at_most(place.changes)
    if not place.changes:
        yield f"Nodes: {_some(place.after, MOST_LINES)}"
    if place.modules:
        yield f"Module{'s' * bool(place.modules[1:])}: {_some(place.modules, MOST_LINES)}"
    yield from _at_most(place.source_lines)


def ranking(places: Sequence[Place]) -> Iterator[tuple[str, ...]]:
    """Rows under `RANKING`."""
    for each in places:
        sizes = ("-", "-") if each.share is None else (percent(each.share), percent(each.effect))
        yield (
            *sizes,
            percent(each.error),
            _joined(each.operators_before) or operators(each),
            each.node,
        )


def _joined(names: Sequence[str]) -> str:
    if len(names) <= 4:
        return " + ".join(names)
    commonest = [name for name, _ in Counter(names).most_common(3)]
    more = " and others" * (len(set(names)) > len(commonest))
    return f"{len(names)} nodes ({', '.join(commonest)}{more})"


def _some(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def _at_most(lines: Sequence[str]) -> Iterator[str]:
    yield from lines[:MOST_LINES]
    if lines[MOST_LINES:]:
        yield f"And {len(lines) - MOST_LINES} more."
