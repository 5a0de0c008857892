"""The whole state of a search, and the schedule by which it moves from pass to pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from reducer.graph.case import Case
from reducer.oracle.signature import Signature
from reducer.search.passes.table import BY_NAME, PASSES, Pass, Stage
from reducer.search.proposal import Cursor

_OPENING = frozenset(each.name for each in PASSES if each.stage is Stage.OPENING)


@dataclass(frozen=True)
class Step:
    """An adopted edit, for the record."""

    pass_name: str
    summary: str
    nodes: int
    bytes: int
    checks: int


@dataclass(frozen=True)
class State:
    case: Case
    signature: Signature
    pinned: frozenset[str] = frozenset()
    focus: tuple[str, ...] | None = None
    """None until the failure has been located."""
    pass_name: str | None = None
    cursor: Cursor = ()
    productive: bool = False
    """The current sweep changed the case, so its earlier refusals may no longer hold."""
    spent: frozenset[str] = frozenset()
    """The passes that have nothing to offer on this very case."""
    steps: tuple[Step, ...] = ()

    @property
    def must_settle(self) -> bool:
        """Deleting has gone as far as it can, and the failure has not been settled yet."""
        rewriting = self.pass_name is None or BY_NAME[self.pass_name].stage > Stage.NODES
        return rewriting and not self.signature.settled

    def adopting(self, case: Case, signature: Signature, cursor: Cursor, step: Step) -> "State":
        moved = replace(self, case=case, signature=signature, cursor=cursor, productive=True)
        return replace(moved, spent=self.spent & _OPENING, steps=(*self.steps, step))

    def restarted(self) -> "State":
        """For when refusals so far mean nothing: the signature or the user changed something."""
        spent = self.spent & _OPENING
        return replace(self, pass_name=None, cursor=(), productive=False, spent=spent)

    def after_sweep(self, passes: Sequence[Pass]) -> "State":
        """The next pass that may have something; `pass_name` is None if there is none."""
        spent = self.spent
        if self.pass_name and (not self.productive or self.pass_name in _OPENING):
            spent |= {self.pass_name}
        if self.signature.settled:
            waiting = _in_turn(passes, self.pass_name, spent)
        else:
            waiting = [each for each in passes if each.name not in spent]
        chosen = waiting[0].name if waiting else None
        return replace(self, pass_name=chosen, cursor=(), productive=False, spent=spent)


def _in_turn(passes: Sequence[Pass], last: str | None, spent: frozenset[str]) -> list[Pass]:
    """The passes of a stage take turns until all are spent. Only then are the others' sweeps
    repeated, which they would otherwise be after each small gain."""

    def stage_of(each: Pass) -> Stage:
        return max(each.stage, Stage.REWRITE)

    at = next((at for at, each in enumerate(passes) if each.name == last), None)
    start, current = (0, None) if at is None else (at + 1, stage_of(passes[at]))
    current = current if current in (Stage.REWRITE, Stage.DATA) else None
    waiting = [each for each in (*passes[start:], *passes[:start]) if each.name not in spent]
    return sorted(waiting, key=lambda each: (stage_of(each) != current, stage_of(each)))
