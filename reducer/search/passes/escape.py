"""Leaves a local minimum by two edits at once, where neither helps alone.

The pair is one proposal, and loses a node. So every adopted case is strictly smaller, the search
ends, and reducing a result again changes nothing.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations

from reducer.graph.recording import Recording
from reducer.oracle.compare import Tolerance, compare
from reducer.run_cache import run_cache
from reducer.search.passes.delete import deletion, removable
from reducer.search.passes.rewire import bypassed, bypasses, same_shape_bypasses
from reducer.search.passes.sidesteps import reordered_swaps, sidesteps
from reducer.search.passes.vetting import values_of
from reducer.search.proposal import Cursor, Edit, Proposal, Scene, each_of

MOST_NODES = 16  # pairs grow quadratically


@each_of
def pairs(scene: Scene) -> Iterator[Edit]:
    """For nodes that undo or mirror each other; and for any two, where order may matter."""
    twins = same_shape_bypasses(scene) if scene.case.nodes <= MOST_NODES else {}
    for first, second in combinations(twins, 2):
        if _may_depend_on_order(scene) or _are_a_pair(scene, first, second):
            build = partial(bypassed, scene.recording, [twins[first], twins[second]])
            yield Edit(f"bypass {first}, {second}", build)


def _are_a_pair(scene: Scene, first: str, second: str) -> bool:
    """Two of a kind, or two of which the later gives back what the earlier was given."""
    recording, twins = scene.recording, same_shape_bypasses(scene)
    if recording.flow.nodes[first].op_type == recording.flow.nodes[second].op_type:
        return True
    earlier, later = (twins[name] for name in recording.flow.in_order([first, second]))

    def same(one: str, other: str) -> bool:
        return not compare(recording.value(one), recording.value(other), Tolerance())

    return same(earlier[1], later[0]) and not same(*earlier)


def _reductions(scene: Scene) -> Iterator[Edit]:
    yield from (deletion(scene, [name]) for name in removable(scene))
    yield from bypasses(scene)


_FOLLOW_UPS = (sidesteps, _reductions, reordered_swaps)


def reschedule(scene: Scene, cursor: Cursor) -> Proposal | None:
    """Each way to lose a node, then each small change that might bring the failure back.

    That takes hundreds of checks, so it is kept for failures that may depend on the order of work:
    those that need several outputs, and any on a backend that is known for it.
    """
    if not (1 < scene.case.nodes <= MOST_NODES and _may_depend_on_order(scene)):
        return None
    kind, first, second = cursor or (0, 0, 0)
    while kind < len(_FOLLOW_UPS):
        firsts = _firsts(scene)
        if first >= len(firsts):
            kind, first, second = kind + 1, 0, 0
        elif second >= len(seconds := _seconds(scene, kind, first)):
            first, second = first + 1, 0
        else:
            summary = f"{firsts[first].summary}, and {seconds[second].summary}"
            return Proposal(Edit(summary, seconds[second].build), (kind, first, second + 1), ())
    return None


def _may_depend_on_order(scene: Scene) -> bool:
    return len(scene.case.output_names) > 1 or scene.order_sensitive


@run_cache(2)
def _firsts(scene: Scene) -> list[Edit]:
    return list(_reductions(scene))


@run_cache(2)
def _seconds(scene: Scene, kind: int, first: int) -> list[Edit]:
    between = _firsts(scene)[first].build()
    values = values_of(scene, between) if between else None
    if between is None or values is None:
        return []
    return list(_FOLLOW_UPS[kind](replace(scene, recording=Recording(between, values))))
