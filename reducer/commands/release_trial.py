"""Judges one failing case on another release. The reference and its rules stay as they are."""

import contextlib
import re
from dataclasses import dataclass, replace

from reducer.errors import InputError
from reducer.graph.case import Case
from reducer.graph.dataflow import Dataflow
from reducer.graph.older import older_forms
from reducer.oracle.budget import Budget
from reducer.oracle.cache import Cache
from reducer.oracle.checker import Checker
from reducer.oracle.compare import compare
from reducer.oracle.failure import Failure, Observation
from reducer.oracle.fallback import moved_off_device
from reducer.oracle.signature import Signature, same_failure
from reducer.oracle.verdict import checker_complaint
from reducer.search.bounds import Standing
from reducer.workers.backend import Backend
from reducer.workers.faults import is_reworded
from reducer.workers.workers import Workers


@dataclass(frozen=True)
class Judgement:
    standing: Standing
    detail: str = ""
    """Why the release is skipped, or in which older form it was given the case."""


@dataclass(frozen=True)
class ReleaseTrial:
    checker: Checker
    """With the release that fails."""
    case: Case
    signature: Signature

    def judge(self, release: Backend) -> Judgement:
        """Its processes end with the judgement, so that a long search gathers none."""
        host = replace(self.checker.workers.host, fork_server=None)
        with contextlib.closing(Workers(host)) as workers:
            checker = Checker(
                replace(self.checker.sides, backend=release), workers, Cache(), Budget()
            )
            try:
                for tool in (*release.transforms, release):
                    workers.traits(tool)
            except InputError as error:
                reason = re.sub(r"^.*? cannot be used.*?: | To get it: .*", "", str(error))
                return Judgement("skipped", f"it does not start ({reason})")
            return self._judge(checker)

    def _judge(self, checker: Checker) -> Judgement:
        seen = checker.check(self.case, self.signature.plan)
        if not self._refuses_to_load(self.case, seen):
            return self._read(self.case, seen)
        for form in filter(self._is_valid, older_forms(self.case)):
            if self._refuses_to_load(form, first := checker.check(form)):
                if first.failure and not _is_about_versions(first.failure):
                    seen = first  # if no form loads, what it lacks is the better reason to give
            elif self._keeps_the_failure(form):
                judged = self._read(form, checker.check(form, self.signature.plan))
                return replace(judged, detail=judged.detail or f"with {_stamps(form)}")
        return self._read(self.case, seen)

    def _read(self, case: Case, seen: Observation) -> Judgement:
        if obstacle := seen.obstacle or moved_off_device(self.signature.failure, seen):
            return Judgement("skipped", obstacle)
        if seen.failure is None:
            return Judgement("good")
        if self._is_the_failure(case, seen.failure):
            return Judgement("bad")
        how = "cannot run the model" if seen.failure.unsupported else "fails in another way"
        return Judgement("skipped", f"it {how} ({seen.failure})")

    def _is_the_failure(self, case: Case, seen: Failure) -> bool:
        flow = Dataflow(self.case.model.graph)
        same = same_failure(self.signature, flow, case, seen, exact=False)
        return same is not None or _is_reworded(self.signature.failure, seen)

    def _refuses_to_load(self, case: Case, seen: Observation) -> bool:
        """Any other error is another bug, which an older form would only hide."""
        if (failure := seen.failure) is None or failure.symptom != "error":
            return False
        is_limit = failure.unsupported or _is_about_versions(failure)
        return is_limit and not self._is_the_failure(case, failure)

    def _is_valid(self, form: Case) -> bool:
        return not (self.checker.sides.checker_accepts and checker_complaint(form))

    def _keeps_the_failure(self, form: Case) -> bool:
        """A release that passes a form proves nothing, unless the failing release fails on it."""
        checker = self.checker
        before, now = checker.expected(self.case), checker.expected(form)
        tolerances = checker.sides.tolerances.for_outputs(self.case)
        if before.keys() != now.keys() or any(
            compare(value, now[name], tolerances[name]) for name, value in before.items()
        ):
            return False
        seen = checker.check(form, self.signature.plan).failure
        return seen is not None and self._is_the_failure(form, seen)


def _is_reworded(kept: Failure, seen: Failure) -> bool:
    if not (kept.fault and seen.fault):
        return False
    before, now = (
        (each.kind, each.tool, each.signal, each.unsupported) for each in (kept.fault, seen.fault)
    )
    return before == now and is_reworded((kept.pattern, kept.blamed), (seen.pattern, seen.blamed))


def _is_about_versions(failure: Failure) -> bool:
    return any(words in str(failure).lower() for words in ("ir version", "opset"))


def _stamps(case: Case) -> str:
    opsets = (each.version for each in case.model.opset_import if each.domain in ("", "ai.onnx"))
    return f"IR version {case.model.ir_version} and opset {next(opsets, 0)}"
