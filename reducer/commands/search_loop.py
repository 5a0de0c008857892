"""One failure, from the first look at it to its verified result folder."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from reducer.commands.publishing import (
    try_the_script,
    write_checkpoint,
    write_result,
    write_verdict,
)
from reducer.commands.records import Ending, Reduction
from reducer.commands.result import Result
from reducer.commands.resume import Journal
from reducer.graph.case import Case
from reducer.graph.save import SINGLE_FILE_BYTES
from reducer.oracle.budget import BudgetSpent
from reducer.oracle.faithful import ONNX_REFERENCE
from reducer.oracle.flakiness import flaky_signature, measure, varies
from reducer.search.driver import Driver
from reducer.search.events import Confirmed, Event, Note, Phase, Tried
from reducer.search.passes.table import choose_passes
from reducer.search.state import State
from reducer.search.user_edits import matching_nodes
from reducer.workers.limits import HANG_SEARCH_SHARE
from reducer.workers.workers import HEAPS

QUICK_CHECKPOINT_BYTES = 8 * 1024 * 1024
EARLIER_STATES_TRIED = 3
RUNNING = "it is still running"

Steer = Callable[["SearchLoop"], None]
"""Drives a reduction in place of `SearchLoop.search`, as step mode does."""


@dataclass(frozen=True)
class Bookmark:
    """A moment of the search, with how much of its history and of the cache there was."""

    state: State
    depth: int
    observations: int


class SearchLoop:
    def __init__(self, reduction: Reduction, journal: Journal, started: float) -> None:
        self.session, self.reduction, self._journal = reduction.session, reduction, journal
        settings, checker, finding = (
            self.session.settings,
            self.session.checker,
            reduction.finding,
        )
        assert finding.signature is not None
        self._original, self._started = finding.example.case, started
        try_the_script(reduction)
        state = journal.load(self._original)
        if state:
            self.session.listener(Note(f"Resuming from {state.case.nodes} nodes."))
        else:
            pinned = matching_nodes(finding.case, settings.keep)
            state = State(finding.case, finding.signature, frozenset(pinned))
        # Every hang that is seen beside other runs has to be waited for again, alone.
        checker.workers.jobs = 1 if state.signature.failure.symptom == "hang" else self.session.jobs
        passes = choose_passes(checker.traits, settings.passes, settings.skip)
        self.driver = Driver(checker, state, passes, self._hear)
        self._stopped: str | None = "the user stopped it"
        self._published: Case | None = None
        self._published_as: str | None = None
        self._expected = lru_cache(maxsize=1)(checker.expected)

    def run(self, steer: Steer | None = None) -> Result:
        """Whatever ends it, the folder is left with the best case so far."""
        session, state = self.session, self.driver.state
        try:
            session.listener(Confirmed(state.case, state.signature.failure))
            self._start_workers()
            if state.case.bytes <= QUICK_CHECKPOINT_BYTES and not state.case.is_large:
                self.save()
            session.listener(Phase("reduce"))
            with self._searching():
                (steer or SearchLoop.search)(self)
            return self._finish()
        except BaseException as error:
            stop = "it was interrupted" if isinstance(error, KeyboardInterrupt) else "of a fault"
            with contextlib.suppress(Exception):  # the first exception is the one to report
                if self._journal.exists:  # else the finished result is already in place
                    self.save(stop)
            raise

    def search(self) -> None:
        """Go on to the fixed point."""
        self.driver.run()
        self._stopped = None

    def save(self, stopped: str = RUNNING, *, at_any_size: bool = False) -> None:
        """Keep the state for --resume, and put the best case in the folder."""
        state = self.driver.state
        self._journal.save(state, self._original)
        # Gigabytes are written out again only once they have halved.
        last = self._published or self._original
        due = at_any_size or state.case.bytes <= max(SINGLE_FILE_BYTES, last.bytes // 2)
        outdated = stopped != self._published_as and state.case.bytes <= QUICK_CHECKPOINT_BYTES
        if outdated or (due and state.case is not self._published):
            ending, expected = self._ending(stopped), self._expected(state.case)
            write_checkpoint(self.reduction, state, ending, expected)
            self._published, self._published_as = state.case, stopped

    def bookmark(self) -> Bookmark:
        known = len(self.session.checker.cache.observations)
        return Bookmark(self.driver.state, len(self.driver.history), known)

    def rewind(self, bookmark: Bookmark) -> None:
        """Go back, and forget what was seen since: an answer may have been a mistake."""
        self.session.checker.cache.forget_after(bookmark.observations)
        self.driver.rewind(bookmark.state, bookmark.depth)
        self.save()

    def _start_workers(self) -> None:
        """Those that confirm a success, and the one for the third opinion, ahead of their use."""
        workers, sides = self.session.checker.workers, self.session.sides
        for heap in range(1, HEAPS):
            workers.start(sides.backend, heap)
        if sides.reference and sides.reference.name != ONNX_REFERENCE.name:
            workers.start(sides.reference, 1)
        workers.start(ONNX_REFERENCE)

    def _hear(self, event: Event) -> None:
        if isinstance(event, Tried) and event.adopted:
            self.save()
        self._expected(self.driver.state.case)  # at hand, so that a stop waits for no reference
        self.session.listener(event)

    @contextlib.contextmanager
    def _searching(self) -> Iterator[None]:
        """The user's limits, and a hang's shortened wait, hold for the search alone."""
        settings, checker = self.session.settings, self.session.checker
        most = settings.max_checks and checker.budget.resumed_checks + settings.max_checks
        if self.driver.state.signature.failure.symptom == "hang":
            limits = replace(checker.sides.limits, share=HANG_SEARCH_SHARE)
            self.driver.checker = checker.with_sides(limits=limits)
        try:
            with checker.budget.limited(
                most, settings.time_limit and self._started + settings.time_limit
            ):
                yield
        except BudgetSpent as spent:
            self._stopped = str(spent)
        finally:
            self.driver.checker = checker
            checker.workers.rest()

    def _finish(self) -> Result:
        driver, checker = self.driver, self.session.checker
        outcome = self._final(self._stopped)
        failure = driver.state.signature.failure
        if isinstance(outcome, str) and not failure.flaky and self._shows_at_times():
            driver.change_signature(flaky_signature(checker, driver.state.case, failure))
            if self._stopped is None:
                with self._searching():
                    self.search()
            outcome = self._final(self._stopped)
        elif isinstance(outcome, str) and failure.flaky:  # its repeats miss one time in a hundred
            outcome = self._final(self._stopped)
        objection = outcome
        history = driver.history
        for state in (history[at] for at in _fallbacks(len(history))):
            if isinstance(outcome, Result):
                break
            self.session.warn(f"A smaller case did not hold up in a fresh process: {outcome}")
            driver.state = state
            outcome = self._final("no smaller case held up")
        if isinstance(outcome, str):
            self.reduction.notes.append(
                f"The model failed ({failure}), but no case showed it again from its files, so "
                f"no reproducer is written. {objection}"
            )
            outcome = write_verdict(self.reduction, "unconfirmed")
        if outcome.typed.complete:
            self._journal.discard()
        else:
            self._journal.save(driver.state, self._original)
        return outcome

    def _final(self, stopped: str | None) -> Result | str:
        for operators in self.driver.second_bugs:
            note = (
                f"Shrinking met a second bug, which the model does not show: with other shapes or "
                f"values, the backend fails on {' and '.join(operators)} alone. The result keeps "
                "to the model's own bug."
            )
            if note not in self.reduction.notes:
                self.reduction.notes.append(note)
        return write_result(self.reduction, self.driver.state, self._ending(stopped, final=True))

    def _shows_at_times(self) -> bool:
        state = self.driver.state
        if state.signature.failure.symptom == "hang":  # it was only slow, and measuring it is dear
            return False
        seen = measure(self.session.checker, state.case, fresh=True).failure
        return seen is not None and seen.flaky

    def _ending(self, stopped: str | None, *, final: bool = False) -> Ending:
        finding, kind = self.reduction.finding, None
        assert finding.signature is not None
        # Flakiness is usually found on a small case: ask whether the user's model has it too.
        if (
            final
            and self.driver.state.signature.failure.flaky
            and not finding.signature.failure.flaky
        ):
            look = partial(varies, self.session.checker, finding.case)
            kind = "flaky" if look(fresh=False) or look(fresh=True) else None
        others = tuple(self.driver.other_failures.values())
        return Ending(stopped, others, kind, replace(self.session.checker.budget))


def _fallbacks(count: int) -> list[int]:
    """A few of the earlier states, ever further back, and at last the first."""
    recent = {max(count - 2**n, 0) for n in range(EARLIER_STATES_TRIED)}
    return sorted({*recent, 0}, reverse=True)[:count]
