"""Finds a difference that is too small to fail, and too large to be rounding."""

from dataclasses import dataclass, replace

import numpy as np

from reducer.graph.case import Case
from reducer.graph.store import Value
from reducer.oracle.checker import Checker
from reducer.oracle.compare import Tolerance, compare, is_inexact, typical_size
from reducer.oracle.nudge import FLOAT32_NUDGE
from reducer.oracle.probe import first_wrong
from reducer.oracle.signature import Signature

FAINTEST, DEEP_NODES = 1e-5, 100  # the nudges of fewer nodes add up to this share of the median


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
    if case.is_large and case.nodes > DEEP_NODES and _is_faintest(checker, case, outputs):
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


def _is_faintest(checker: Checker, case: Case, outputs: tuple[str, ...]) -> bool:
    """Whether every error is within what any draw would allow, so that none need be made."""
    expected, got = checker.expected(case), next(checker.runs(case)).values

    def is_within(first: Value, second: Value) -> bool:
        is_float = isinstance(first, np.ndarray) and is_inexact(first)
        atol = FAINTEST * typical_size(first, second) if is_float else 0.0
        return compare(first, second, Tolerance(FLOAT32_NUDGE, atol)) is None

    return all(is_within(expected[name], got[name]) for name in outputs if name in got)
