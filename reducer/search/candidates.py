"""Builds what the passes propose for one case, and leaves out what is not worth a check."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cachetools import LRUCache

from reducer.graph.case import Case
from reducer.oracle.checker import Checker
from reducer.search.passes.table import BY_NAME, Pass
from reducer.search.passes.vetting import still_ends
from reducer.search.proposal import Cursor, Edit, Proposal, Scene
from reducer.search.state import State

BUILT_AHEAD = 64


@dataclass(frozen=True)
class Attempt:
    """What a step will try."""

    pass_name: str
    proposal: Proposal
    candidate: Case


class Candidates:
    """Each state that it is given holds its case."""

    def __init__(self, checker: Checker, case: Case) -> None:
        self._checker, self.case = checker, case
        self._scene: Scene | None = None
        self._refused: set[tuple[str, bool]] = set()
        self._built: LRUCache[object, tuple[Proposal, Case | None] | None] = LRUCache(BUILT_AHEAD)

    def scene(self, state: State) -> Scene:
        recorder, traits = self._checker.recorder, self._checker.traits
        scene = self._scene or Scene(
            recorder.record(self.case),
            recorder.evaluate,
            constant_shapes=traits.constant_shapes,
            order_sensitive=traits.order_sensitive,
        )
        known: dict[str, Any] = {
            "wrong_outputs": state.signature.failure.outputs,
            "focus": state.focus or (),
            "pinned": state.pinned,
            "settled": state.signature.settled,
        }
        # Passes cache what they list by the scene, so it is replaced only when it has changed.
        unchanged = all(getattr(scene, name) == value for name, value in known.items())
        self._scene = scene if unchanged else replace(scene, **known)
        return self._scene

    def attempts(self, state: State) -> Iterator[Attempt]:
        """What the state's pass tries from its cursor on, if all is refused."""
        name, cursor = state.pass_name, state.cursor
        if name is None:
            return
        scene = self.scene(state)
        while True:
            if (key := (scene, name, cursor)) not in self._built:
                self._built[key] = self._build(state, name, cursor)
            if (built := self._built[key]) is None:
                return
            proposal, candidate = built
            cursor = proposal.if_refused
            if candidate and (candidate.digest, proposal.edit.exact) not in self._refused:
                yield Attempt(name, proposal, candidate)

    def coming(self, state: State, passes: Sequence[Pass]) -> Iterator[Case]:
        """The same through the passes that follow, as far as that is known beforehand."""
        while state.pass_name and not state.must_settle:
            yield from (each.candidate for each in self.attempts(state))
            state = state.after_sweep(passes)

    def refuse(self, attempt: Attempt) -> None:
        self._refused.add((attempt.candidate.digest, attempt.proposal.edit.exact))

    def forget_refusals(self) -> None:
        self._refused.clear()

    def is_progress(self, state: State, edit: Edit, candidate: Case) -> bool:
        if not candidate.smaller_than(self.case) or self.objection(state, edit, candidate):
            return False
        return edit.exact or still_ends(self.scene(state), candidate)

    def objection(self, state: State, edit: Edit, candidate: Case) -> str:
        if lost := state.pinned and sorted(state.pinned - candidate.node_names):
            return f"{lost[0]} is pinned"
        if self._checker.traits.own_inputs and not edit.exact:
            return "the check brings its own inputs, so values must stay as they are"
        return ""

    def _build(
        self, state: State, pass_name: str, cursor: Cursor
    ) -> tuple[Proposal, Case | None] | None:
        """A proposal, with its candidate if that would be progress."""
        proposal = BY_NAME[pass_name].propose(self.scene(state), cursor)
        if proposal is None:
            return None
        candidate = proposal.edit.build()
        progress = candidate and self.is_progress(state, proposal.edit, candidate)
        return proposal, candidate if progress else None
