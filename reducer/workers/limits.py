"""How long a compile or a run may take before it counts as a hang."""

from dataclasses import dataclass, replace

from reducer.graph.case import Case

RUN_FLOOR = 10.0
COMPILE_FLOOR = 30.0
PATIENT = 3600.0  # for the reference on the user's model, where nothing is known yet
HANG_SEARCH_SHARE = 0.2
"""Every candidate that hangs costs its whole limit, so the search waits only this share of it.
The result is verified at the full limit."""


@dataclass(frozen=True)
class Limits:
    timeout: float | None = None
    """The user's limit for each stage of the backend under test."""
    reference_seconds: float | None = None
    """One run of the user's model on the reference."""
    share: float = 1.0
    is_patient: bool = False

    @property
    def patient(self) -> "Limits":
        """For the reference, and for any other run that is not looking for a hang."""
        return replace(self, is_patient=True)

    def compile(self, case: Case) -> float:
        if self.is_patient:
            return 10 * _compile_allowance(case)
        return self.timeout or _compile_allowance(case) * self.share

    def run(self, case: Case, *, compiles: bool) -> float:
        seconds, compiling = self.reference_seconds or 0.0, compiles * _compile_allowance(case)
        if self.is_patient:  # an edit can make a loop endless, and that must not stall the search
            is_known = self.reference_seconds is not None
            return RUN_FLOOR / 2 + 50 * seconds + compiling if is_known else PATIENT
        # An interpreter or unoptimized code can be a thousand times slower than the reference.
        allowance = RUN_FLOOR + min(1000 * seconds, 120 + 50 * seconds)
        return self.timeout or (allowance + compiling) * self.share


def _compile_allowance(case: Case) -> float:
    return COMPILE_FLOOR + case.nodes + case.stored_bytes / 1e6
