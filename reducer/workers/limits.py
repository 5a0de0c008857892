"""How long a compile or a run may take before it counts as a hang."""

from dataclasses import dataclass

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

    def compile(self, case: Case) -> float:
        return self.timeout or _compile_allowance(case) * self.share

    def run(self, case: Case, *, compiles: bool) -> float:
        seconds = self.reference_seconds or 0.0
        # An interpreter or unoptimized code can be a thousand times slower than the reference.
        allowance = RUN_FLOOR + min(1000 * seconds, 120 + 50 * seconds)
        return self.timeout or (allowance + compiles * _compile_allowance(case)) * self.share

    def reference_compile(self, case: Case) -> float:
        return 10 * _compile_allowance(case)

    def reference_run(self, case: Case, *, compiles: bool) -> float:
        """An edit can make a loop endless, and that must not stall the search."""
        if self.reference_seconds is None:
            return PATIENT
        return RUN_FLOOR / 2 + 50 * self.reference_seconds + compiles * _compile_allowance(case)


def _compile_allowance(case: Case) -> float:
    return COMPILE_FLOOR + case.nodes + case.stored_bytes / 1e6
