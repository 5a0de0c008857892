"""Tries the table's changes on a small failing case."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.oracle.checker import Checker
from reducer.oracle.failure import Failure
from reducer.oracle.signature import Signature
from reducer.repairs.workarounds.change import Change
from reducer.repairs.workarounds.meaning import departure
from reducer.repairs.workarounds.sites import sites_of
from reducer.repairs.workarounds.table import WORKAROUNDS, Scene

MOST_SITES = 24


@dataclass(frozen=True)
class Outcome:
    change: Change
    failure: Failure | None = None
    objection: str = ""
    """Why the changed case is not to be trusted, whatever the backend does with it."""

    @property
    def cures(self) -> bool:
        return not (self.failure or self.objection)

    def __str__(self) -> str:
        return self.objection or str(self.failure or "it is cured")


@dataclass(frozen=True)
class SmallCase:
    checker: Checker
    case: Case
    signature: Signature

    def changes(self, sizes: Mapping[str, int]) -> Iterator[Change]:
        """`sizes` may be fixed. What an importer lacks, it often has in another opset."""
        sites = sites_of(self.case, self.checker.recorder.evaluate).values()
        last_first = [each for each in reversed(sites) if not walk.is_constant(each.node)]
        scene = Scene(self.case, last_first[:MOST_SITES], sizes)
        rows = list(WORKAROUNDS)
        if self.signature.failure.unsupported:
            rows = [row for row in rows if self.case.nodes > 1 or "barrier" not in row.name]
            rows.sort(key=lambda row: row.name != "opset")
        for row in rows:
            yield from row.propose(scene)

    def outcomes(self, changes: Iterator[Change]) -> Iterator[Outcome]:
        """Of those that change the case, and not as an earlier one did."""
        checker, seen = self.checker, {self.case.digest}
        for change in changes:
            changed = change.apply(self.case, checker.recorder.evaluate)
            if changed and changed.case.digest not in seen:
                seen.add(changed.case.digest)
                yield self._outcome(change, changed.case)

    def _outcome(self, change: Change, changed: Case) -> Outcome:
        checker = self.checker
        seen = checker.check(changed, replace(self.signature.plan, exhaustive=False))
        if seen.obstacle or seen.failure:
            return Outcome(change, seen.failure, seen.obstacle)
        departs = departure(checker, checker.sides.backend, self.case, changed)
        return Outcome(change, None, departs.summary if departs else "")

    def is_other(self, failure: Failure) -> bool:
        """Whether this is not the case's own failure, which may then be gone."""
        return _looks(failure) != _looks(self.signature.failure)


def _looks(failure: Failure) -> object:
    """Stray memory gives other wrong values every time."""
    values = [] if failure.flaky else [each.summary for each in failure.wrong]
    return failure.symptom, failure.pattern, failure.blamed, values
