"""Guesses which tensor stands for which known one where their values differ, the nearest first."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from reducer.align.layout import layout_of
from reducer.align.likeness import is_numeric, relative_error, sample
from reducer.align.matcher import Known, Match, Matcher, only_rearranges
from reducer.graph.dataflow import Dataflow
from reducer.graph.dtypes import is_float
from reducer.graph.operands import structural_operands
from reducer.graph.provenance import module_of
from reducer.graph.recording import Recording
from reducer.graph.types import type_of

MOST_ON_A_SIDE = 120
MOST_LAYOUTS = 3

Cones = dict[str, frozenset[str]]
"""For each tensor, what lies between the matched tensors and it."""


@dataclass(frozen=True)
class Guess:
    tensor: str
    match: Match
    nodes: frozenset[str] = frozenset()
    known_nodes: frozenset[str] = frozenset()

    def is_inside(self, other: "Guess") -> bool:
        sides = (self.nodes, self.known_nodes), (other.nodes, other.known_nodes)
        return sides[0] != sides[1] and all(a <= b for a, b in zip(*sides, strict=True))


def guesses(
    matcher: Matcher,
    recording: Recording,
    rest: list[str],
    ends: Mapping[str, str | None],
    taken: Collection[str],
    reach: int,
) -> list[Guess]:
    """`rest` has the unmatched nodes behind `ends`, and `taken` the known tensors that match."""
    known = matcher.known
    if source := known.recording:
        last = (partner or name for name, partner in ends.items())
        behind = source.flow.cone(last, lambda name: name in taken or name in source.constants)
        theirs = _cones(source.flow, source.flow.in_order(behind), reach)
    else:
        theirs = _runs(known.values, taken)
    theirs = _nearest(theirs, lambda name: name in known.values and name not in taken)
    sizes = {known.values[name].size for name in theirs}

    def may_part(name: str) -> bool:
        value = recording.computed.get(name)
        return is_numeric(value) and (source is not None or np.asarray(value).size in sizes)

    weighed = [
        (weight * (len(nodes) + len(theirs[partner])), Guess(name, match, nodes, theirs[partner]))
        for name, nodes in _nearest(_cones(recording.flow, rest, reach), may_part).items()
        for partner in theirs
        if ends.get(name) in (None, partner)
        for weight, match in _ways(matcher, recording, name, partner, is_end=bool(ends.get(name)))
    ]
    return [guess for _, guess in sorted(weighed, key=lambda each: each[0])]


def bypasses(
    known: Known, flow: Dataflow, rest: list[str], matches: Mapping[str, Match]
) -> Iterator[Guess]:
    """That a matched tensor stands for the result of a node that read its partner, and is gone.

    With one reader, that is found at the reader. With several, it would be found at each.
    """
    if known.recording is None:
        return
    theirs, values = known.recording.flow, known.values
    for name in dict.fromkeys(name for node in rest for name in flow.reads[node]):
        if (match := matches.get(name)) and name in flow.producer and flow.consumers[name][1:]:
            readers = theirs.consumers.get(match.partner, ())
            for result in (each for node in readers for each in theirs.writes[node]):
                is_shared = result in values and theirs.consumers.get(result, [])[1:]
                if is_shared and type_of(values[result]) == type_of(values[match.partner]):
                    yield Guess(name, replace(match, partner=result))


def _ways(
    matcher: Matcher, recording: Recording, name: str, partner: str, *, is_end: bool
) -> Iterator[tuple[float, Match]]:
    """How the two could correspond, each with a weight that is less for what is more likely."""
    stored, right = layout_of(recording, name), matcher.known.values[partner]
    value = stored.dequantized(np.asarray(recording.value(name)))
    if is_float(value.dtype) != is_float(right.dtype) and not is_end:
        return
    layouts = [] if is_end else list(islice(stored.arrangements(right, value), MOST_LAYOUTS))
    if only_rearranges(recording.flow.nodes[recording.flow.producer[name]]):
        layouts = layouts[:1]
    weight = _weight_by_place(matcher, recording.flow, name, partner) * (
        3 if matcher.says_little(value) else 1
    )
    for layout in layouts:
        error = relative_error(sample(layout.arranged(right)), sample(value))
        if error or not np.array_equal(layout.arranged(right), value):
            likeness = 0.5 if error < 0.7 else 2 if layout.rearranges else 1
            yield weight * likeness, Match(partner, layout)
    resized = value.ndim == right.ndim and value.shape != right.shape
    if is_end or (resized and matcher.known.recording):
        yield weight * (1 if is_end else 3), Match(partner, stored)


def _weight_by_place(matcher: Matcher, flow: Dataflow, name: str, partner: str) -> float:
    if matcher.known.recording:
        is_made_alike = matcher.made_by(partner) == flow.nodes[flow.producer[name]].op_type
        likenesses = is_made_alike + matcher.are_read_alike(name, partner)
        return 0.5 if name == partner else 2 / 2**likenesses

    def is_within(node: str) -> bool:
        return f"{module_of(flow.nodes[node])}.".startswith(f"{partner}.")

    leaves = not all(map(is_within, flow.consumers.get(name, ())))
    return 0.1 if leaves and is_within(flow.producer[name]) else 1


def _cones(flow: Dataflow, nodes: Iterable[str], most: int) -> Cones:
    """Only those of at most so many nodes. What computes a shape does not count."""
    cones: Cones = {}
    beyond: set[str] = set()
    for node in nodes:
        data = set(flow.reads[node]).difference(structural_operands(flow.nodes[node]))
        cone = frozenset([node]).union(*(cones.get(name, ()) for name in data))
        if len(cone) > most or not beyond.isdisjoint(data):
            beyond.update(flow.writes[node])
        else:
            cones |= dict.fromkeys(flow.writes[node], cone)
    return cones


def _runs(names: Iterable[str], taken: Collection[str]) -> Cones:
    """With no graph, the order tells: each comes with those since the last that matched."""
    runs: Cones = {}
    run: frozenset[str] = frozenset()
    for name in names:
        runs[name] = run = (
            frozenset() if name in taken or len(run) == MOST_ON_A_SIDE else run | {name}
        )
    return runs


def _nearest(cones: Cones, is_wanted: Callable[[str], bool]) -> Cones:
    wanted = sorted(filter(is_wanted, cones), key=lambda name: len(cones[name]))
    return {name: cones[name] for name in wanted[:MOST_ON_A_SIDE]}
