"""The contract between the driver and the passes.

A pass is a pure function of a scene and a cursor. It never runs the backend under test, prints or
keeps state, so it can be run ahead, undone and resumed. It proposes only valid models, and its
sweep ends. The driver skips what is not strictly smaller, and alone loops to a fixed point.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from reducer.graph.case import Case
from reducer.graph.recording import Recording
from reducer.graph.store import Value
from reducer.run_cache import run_cache

Cursor: TypeAlias = tuple[int, ...]
"""Where a pass stands in its sweep. Every sweep starts at `()`."""


@dataclass(frozen=True, eq=False)
class Scene:
    """All that a pass may know."""

    recording: Recording
    evaluate: Callable[[Case], Mapping[str, Value] | None] = field(repr=False)
    """Every top-level tensor of another case, by the recorder; None if it refuses the case."""
    wrong_outputs: tuple[str, ...] = ()
    focus: tuple[str, ...] = ()
    """The nodes where the failure was seen to begin: a hint, never a result."""
    pinned: frozenset[str] = frozenset()
    settled: bool = False
    """Deleting nodes has already gone as far as it could, once."""
    constant_shapes: bool = False
    """The backend takes shapes and axes only as constants."""
    order_sensitive: bool = False
    """The backend's faults tend to come and go with the order of its work."""

    @property
    def case(self) -> Case:
        return self.recording.case


@dataclass(frozen=True)
class Edit:
    summary: str
    """What is tried, in the imperative: "bypass Relu_3"."""
    build: Callable[[], Case | None]
    """Makes the candidate, or None where the edit turns out not to apply."""
    exact: bool = False
    """Every remaining tensor keeps its value, as in a cut."""
    otherwise: Callable[[], Case | None] | None = None
    """The same edit made another way, for when the backend cannot take the first."""


@dataclass(frozen=True)
class Proposal:
    edit: Edit
    if_refused: Cursor
    if_taken: Cursor
    """A cursor into the scene of the new case."""


Propose: TypeAlias = Callable[[Scene, Cursor], Proposal | None]


def each_of(list_edits: Callable[[Scene], Iterable[Edit]]) -> Propose:
    """A pass that tries a list of edits in turn.

    A taken edit drops out of the next scene's list, so the cursor then stays where it is.
    """
    listed = run_cache(1)(lambda scene: list(list_edits(scene)))

    def propose(scene: Scene, cursor: Cursor) -> Proposal | None:
        (index,) = cursor or (0,)
        edits = listed(scene)
        return Proposal(edits[index], (index + 1,), (index,)) if index < len(edits) else None

    return propose
