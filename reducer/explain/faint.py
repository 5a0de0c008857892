"""Finds a difference that is too small to fail, and too large to be rounding."""

from dataclasses import dataclass, replace

from reducer.graph.case import Case
from reducer.oracle.checker import Checker
from reducer.oracle.distance import relative_distance
from reducer.oracle.probe import first_wrong
from reducer.oracle.signature import Signature

FAINTEST, DEEP_NODES = 1e-5, 100  # the nudges of fewer nodes than that add up to this


@dataclass(frozen=True)
class Faint:
    output: str
    summary: str
    node: str | None
    """Where it was first seen. Looking at tensors can change what a backend does."""
    operator: str | None

    def __str__(self) -> str:
        where = f" It begins at {self.node} ({self.operator})." if self.node else ""
        return (
            f"The difference in {self.output} is small enough to pass, but larger than rounding "
            f"explains: {self.summary}.{where} The backend may use an approximation. If that "
            "matters to you, reduce it with a tight --rtol and --atol."
        )


def find_faint(checker: Checker, case: Case, outputs: tuple[str, ...]) -> Faint | None:
    """For a case that agrees."""
    rules = checker.sides.tolerances
    if rules.are_given:
        return None
    if case.is_large and case.nodes > DEEP_NODES and _is_within(checker, case, outputs, FAINTEST):
        return None
    checker = checker.with_sides(tolerances=replace(rules, share=0.0), closely=True)
    failure = checker.check(case).failure
    wrong = tuple(each for each in (failure.wrong if failure else ()) if each.name in outputs)
    if not (failure and wrong):
        return None
    recording = checker.recorder.record(case)
    location = first_wrong(checker, recording, Signature(replace(failure, wrong=wrong)))
    node = location.node if location else None
    operator = recording.flow.nodes[node].op_type if node else None
    return Faint(wrong[0].name, wrong[0].summary, node, operator)


def _is_within(checker: Checker, case: Case, outputs: tuple[str, ...], share: float) -> bool:
    expected, got = checker.expected(case), next(checker.runs(case)).values
    return all(relative_distance(expected[n], got[n]) <= share for n in outputs if n in got)
