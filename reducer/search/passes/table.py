"""Every pass, in the order in which the driver tries them: cheap, large gains first."""

import enum
from collections.abc import Collection
from dataclasses import dataclass

from reducer.errors import InputError
from reducer.search.passes import (
    bodies,
    delete,
    escape,
    narrow,
    rewire,
    shapes,
    tidy,
    unwrapping,
    values,
)
from reducer.search.proposal import Propose
from reducer.workers.runner import Traits
from reducer.workers.spec import suggestion


class Stage(enum.IntEnum):
    OPENING = 0
    """Runs once, on the user's model."""
    NODES = 1
    """Removes nodes in bulk. When these have nothing left, the failure is settled."""
    REWRITE = 2
    """Removes nodes in other ways."""
    DATA = 3
    """Keeps the nodes, and shrinks what they are given."""
    RECUT = 4
    """Seldom gains anything, so it waits for the case to be otherwise final."""
    ESCAPE = 5
    """Dear: runs only when no other pass has anything left."""


@dataclass(frozen=True)
class Pass:
    name: str
    stage: Stage
    propose: Propose
    sentence: str


_ROWS = (
    ("bisect", Stage.OPENING, narrow.bisect, "Find the shortest prefix that fails (for --manual)."),
    ("grow", Stage.OPENING, narrow.grow, "Keep the suspect nodes, then ever more."),
    ("slice", Stage.NODES, narrow.slice_back, "Keep only what a wrong output depends on."),
    ("halve", Stage.NODES, delete.halve, "Delete halves, quarters or eighths of a large graph."),
    ("outputs", Stage.NODES, rewire.drop_outputs, "Drop outputs."),
    ("thin", Stage.NODES, rewire.thin, "Bypass halves, quarters or eighths of a large graph."),
    ("delete", Stage.NODES, delete.delete, "Delete halves, quarters... then single nodes."),
    ("unwrap", Stage.REWRITE, unwrapping.unwrap, "Lift a body out of its If, Loop or call."),
    ("fold", Stage.REWRITE, delete.fold_constants, "Replace constant subgraphs by their values."),
    ("shortcut", Stage.REWRITE, rewire.bypass_runs, "Bypass whole runs of nodes."),
    ("bypass", Stage.REWRITE, rewire.bypass, "Wire a node's consumers to one of its operands."),
    ("bodies", Stage.REWRITE, bodies.reduce_bodies, "Reduce inside bodies and functions."),
    ("trips", Stage.REWRITE, unwrapping.fewer_trips, "Run a Loop or Scan fewer times."),
    ("operands", Stage.REWRITE, rewire.drop_operands, "Drop optional and variadic operands."),
    ("tidy", Stage.DATA, tidy.tidy, "Drop default attributes, metadata and what is unused."),
    ("shapes", Stage.DATA, shapes.shrink_shapes, "Shrink sizes that are tied together."),
    ("axes", Stage.DATA, shapes.drop_axes, "Drop axes."),
    ("merge", Stage.DATA, rewire.merge_inputs, "Feed one input in place of another."),
    ("values", Stage.DATA, values.simplify_values, "Use zeros, ones and small integers."),
    ("recut", Stage.RECUT, delete.recut, "Delete nodes, declaring the cut in other ways."),
    ("pairs", Stage.ESCAPE, escape.pairs, "Bypass two nodes at once."),
    ("reschedule", Stage.ESCAPE, escape.reschedule,
     "Remove a node, and also reorder outputs, swap operands, swap input and constant..."),
)  # fmt: skip
PASSES = tuple(Pass(*row) for row in _ROWS)
BY_NAME = {each.name: each for each in PASSES}


def require_known(names: Collection[str]) -> None:
    known = list(BY_NAME)
    for name in names:
        if name not in known:
            raise InputError(
                f"Unknown pass {name!r}.{suggestion(name, known)} The passes: {', '.join(known)}."
            )


def choose_passes(
    traits: Traits, only: Collection[str] = (), skip: Collection[str] = ()
) -> tuple[Pass, ...]:
    """Those that the user names; or else those worth their checks on this backend."""

    def by_default(each: Pass) -> bool:
        if traits.asks:
            return each.name in ("bisect", "delete", "unwrap")
        return each.name != "bisect" and not (traits.slow_compile and each.stage is Stage.ESCAPE)

    chosen = (each for each in PASSES if (each.name in only if only else by_default(each)))
    return tuple(each for each in chosen if each.name not in skip)
