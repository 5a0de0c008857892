"""Passes that delete nodes, feeding what is left the values that it saw."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from reducer.graph.cut import DEFAULT_STYLE, STATIC_STYLE, CutStyle
from reducer.run_cache import run_cache
from reducer.search.chunks import SHORT, listed, sweep_chunks
from reducer.search.passes.narrow import keeping
from reducer.search.proposal import Cursor, Edit, Proposal, Scene, each_of

OTHER_STYLES = {
    "with static shapes": STATIC_STYLE,
    "with unknown sizes": CutStyle(unknown_sizes=True),
    "with shapes as inputs": CutStyle(constant_shapes=False),
    "leaving constants": CutStyle(constant_data=True),
    "leaving outputs": CutStyle(keep_taps=True),
}


def deletion(
    scene: Scene, nodes: Sequence[str], style: CutStyle = DEFAULT_STYLE, manner: str = ""
) -> Edit:
    rest = set(scene.recording.flow.operations).difference(nodes)
    return keeping(scene, rest, f"delete {listed(nodes)} {manner}".rstrip(), style)


@run_cache(2)
def removable(scene: Scene) -> list[str]:
    flow = scene.recording.flow
    # A short list is mostly tried node by node, for which any order will do.
    ordered = flow.operations if len(flow.operations) <= SHORT else flow.clustered
    return [name for name in ordered if name not in scene.pinned]


def delete(scene: Scene, cursor: Cursor, *, coarse: bool = False) -> Proposal | None:
    # A focus has had its ends cut off already, so most of its nodes are needed.
    tight = not scene.order_sensitive and set(scene.focus).issuperset(removable(scene))
    singly = scene.settled or tight
    return sweep_chunks(
        removable(scene), cursor, partial(deletion, scene), coarse=coarse, singly=singly
    )


halve = partial(delete, coarse=True)


def recut(scene: Scene, cursor: Cursor) -> Proposal | None:
    """The same deletions in each other style. Those that change nothing are known, and so free."""
    first, *inner = cursor or (0,)
    for index, (manner, style) in list(enumerate(OTHER_STYLES.items()))[first:]:
        if not _applies(scene, style):
            continue

        def remove(nodes: Sequence[str], style: CutStyle = style, manner: str = manner) -> Edit:
            return replace(deletion(scene, nodes, style, manner), otherwise=None)

        found = sweep_chunks(
            removable(scene), tuple(inner) if index == first else (), remove, singly=True
        )
        if found:
            return Proposal(found.edit, (index, *found.if_refused), (index, *found.if_taken))
    return None


@each_of
def fold_constants(scene: Scene) -> Iterator[Edit]:
    """A cut keeps what was constant constant, so deleting such nodes folds them."""
    recording = scene.recording
    writes = recording.flow.writes
    constant = [name for name in removable(scene) if recording.constants.issuperset(writes[name])]
    if constant:
        yield replace(deletion(scene, constant), summary=f"fold {listed(constant)}")


def _applies(scene: Scene, style: CutStyle) -> bool:
    if style.unknown_sizes or not style.symbolic:
        return scene.recording.has_symbolic_inputs
    return style.constant_shapes or not scene.constant_shapes
