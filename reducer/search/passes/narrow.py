"""Passes that keep a small part of a large graph. Small candidates are cheap, so they go first."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

from reducer.graph.cut import DEFAULT_STYLE, CutStyle, cut
from reducer.search.proposal import Cursor, Edit, Proposal, Scene, each_of

NEIGHBOURHOODS = (1, 2, 4, 12, 32, 100, 300, 1000, 3000)
_DONE = (len(NEIGHBOURHOODS) * 2 + 1,)


def keeping(
    scene: Scene, nodes: Iterable[str], summary: str, style: CutStyle = DEFAULT_STYLE
) -> Edit:
    """The cut down to `nodes` and the pinned ones."""
    recording = scene.recording
    keep = {*nodes, *(scene.pinned & recording.flow.nodes.keys())}
    static = replace(style, symbolic=False, constant_shapes=True)
    return Edit(
        summary,
        lambda: cut(recording, keep, style),
        exact=True,
        otherwise=lambda: cut(recording, keep, static),
    )


def _up_to(node: str, count: int) -> str:
    return f"keep {count} nodes up to {node}" if count > 1 else f"keep only {node}"


@each_of
def _neighbourhoods(scene: Scene) -> Iterator[Edit]:
    flow = scene.recording.flow
    focus = [name for name in scene.focus if name in flow.nodes]
    if not focus:
        return

    most = max(2, len(flow.operations) // 3)
    # The fault lies anywhere in the focus, so a smaller part of it is a poor bet.
    for size in [len(focus), *(size for size in NEIGHBOURHOODS if len(focus) < size <= most)]:
        nearest = chain(focus, chain.from_iterable(flow.generations(focus[:1])))
        behind = list(dict.fromkeys(islice(nearest, 2 * size)))[:size]
        yield keeping(scene, behind, _up_to(focus[0], size))
        # The culprit need not be an ancestor, and a right node after the wrong one may be needed.
        if size > max(4, len(focus)):
            around = flow.nearest(focus[0], size)
            yield keeping(scene, around, f"keep {size} nodes around {focus[0]}")


def grow(scene: Scene, cursor: Cursor) -> Proposal | None:
    """Ever larger neighbourhoods of the focus, until one fails."""
    proposal = _neighbourhoods(scene, cursor)
    return proposal and replace(proposal, if_taken=_DONE)


@each_of
def slice_back(scene: Scene) -> Iterator[Edit]:
    """What one wrong output is computed from; then all that it is connected to."""
    flow = scene.recording.flow
    for output in scene.wrong_outputs[:2]:
        cone = flow.cone([output])
        if cone.issuperset(flow.operations):
            continue
        part = next((part for part in flow.components() if flow.producer.get(output) in part), cone)
        for nodes, relation in ((cone, "behind"), (part, "connected to")):
            # A large candidate that saves little is not worth its compile: `delete` does better.
            if len(nodes) <= max(30, 0.75 * len(flow.nodes)):
                yield keeping(scene, nodes, f"keep what is {relation} {output}")


def bisect(scene: Scene, cursor: Cursor) -> Proposal | None:
    """The shortest prefix that fails, then its last nodes alone: the fewest checks, if large ones.

    The cursor holds the longest prefix known to work, and how many last nodes to try next.
    """
    nodes = scene.recording.flow.operations
    works, last = cursor or (0, 1)
    if works + 1 < len(nodes):
        middle = (works + len(nodes)) // 2
        edit = keeping(scene, nodes[:middle], f"keep the first {middle} nodes")
        return Proposal(edit, (middle, 1), (works, 1))
    if last >= len(nodes):
        return None
    layers = scene.recording.flow.generations(nodes[-1:])
    nearest = list(islice(chain.from_iterable(layers), last))
    edit = keeping(scene, nearest, _up_to(nodes[-1], len(nearest)))
    return Proposal(edit, (works, last * 2), (works, len(nodes)))
