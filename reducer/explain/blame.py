"""Which transform is at fault and in what way, or whether it is the backend after them."""

from dataclasses import dataclass, replace
from typing import Literal

from reducer.graph.case import Case
from reducer.oracle.checker import Checker
from reducer.oracle.failure import Failure
from reducer.oracle.faithful import as_judge_of_transforms
from reducer.oracle.signature import Signature
from reducer.oracle.verdict import checker_complaint
from reducer.workers.backend import Tool
from reducer.workers.transform_adapter import INVALID

Outcome = Literal["threw", "crashed", "hung", "invalid", "differs", "backend"]

_DEEDS: dict[Outcome, str] = {
    "threw": "raises an exception",
    "crashed": "crashes",
    "hung": "never finishes",
    "invalid": "writes an invalid model",
    "differs": "writes a model that computes something else",
}


@dataclass(frozen=True)
class Blame:
    transform: int | None
    """Its place in the pipeline, from 0. None where the backend is at fault."""
    outcome: Outcome
    who: str = ""
    detail: str = ""
    """What the tool said, or why its output is invalid."""

    def __str__(self) -> str:
        if self.transform is None:
            return "the transformed model is sound, so the backend is at fault"
        return f"{self.who} {_DEEDS[self.outcome]}"


def find_blame(checker: Checker, case: Case, signature: Signature) -> Blame | None:
    """Runs the case and the output of each stage on the recorder. None if that cannot tell."""
    backend, recorder, failure = checker.sides.backend, checker.sides.recorder, signature.failure
    if not (stages := backend.transforms) or recorder is None:
        return None
    runner, seen = as_judge_of_transforms(recorder), None
    for at in range(len(stages)):
        so_far = replace(runner, transforms=stages[: at + 1])
        in_a_tool = so_far.transforms == stages and failure.fault and failure.fault.tool
        if in_a_tool or (so_far, recorder) == (backend, checker.sides.reference):
            trial, seen = checker, failure
        else:
            trial = checker.with_backend(so_far).with_sides(reference=recorder)
            seen = trial.check(case, signature.plan).failure
        if found := seen and _misdeed(trial, case, seen):
            outcome, detail = found
            return Blame(at, outcome, _who(stages, at), detail)
    return None if seen and runner.runtime != backend.runtime else Blame(None, "backend")


def _misdeed(checker: Checker, case: Case, seen: Failure) -> tuple[Outcome, str] | None:
    """None where a valid model merely meets a limit of the runtime, or brings it down."""
    if (fault := seen.fault) is None:
        return "differs", ""
    if fault.tool and fault.headline.startswith(INVALID):
        return "invalid", fault.headline.removeprefix(f"{INVALID}: ")
    if fault.tool:
        if fault.kind == "hang":
            return "hung", ""
        return "crashed" if fault.kind == "crash" else "threw", fault.headline or fault.signal_name
    if fault.kind == "error" and not fault.unsupported:
        return "invalid", fault.headline
    made = checker.transformed(case)
    complaint = isinstance(made, Case) and checker.sides.checker_accepts and checker_complaint(made)
    return ("invalid", complaint) if complaint else None


def _who(stages: tuple[Tool, ...], at: int) -> str:
    name = stages[at].name or stages[at].label
    return f"{name} (stage {at + 1} of {len(stages)})" if stages[1:] else name
