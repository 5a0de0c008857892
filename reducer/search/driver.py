"""The one search loop. Step mode, resuming and parallel runs are all ways of calling it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice

from reducer.graph.case import Case
from reducer.oracle.checker import Checker, PendingCheck
from reducer.oracle.cure import find_cure
from reducer.oracle.failure import Failure
from reducer.oracle.flakiness import flaky_signature
from reducer.oracle.repeats import ONCE, THRICE
from reducer.oracle.signature import Signature
from reducer.oracle.slipping import SecondBug, second_bug
from reducer.oracle.verdict import Answer, Verdict, judge
from reducer.search.candidates import Attempt, Candidates
from reducer.search.events import Listener, Note, Phase, Tried
from reducer.search.locate import find_region
from reducer.search.passes.table import Pass
from reducer.search.proposal import Cursor, Edit, Scene
from reducer.search.state import State, Step


class Driver:
    """An interrupted call leaves `state` as it was, or fully moved on."""

    def __init__(
        self,
        checker: Checker,
        state: State,
        passes: Sequence[Pass],
        listener: Listener = lambda event: None,
    ) -> None:
        self.checker, self.state, self.passes = checker, state, passes
        self.history: list[State] = []
        """The state before each adoption and each pin, oldest first."""
        self.other_failures: dict[tuple[object, ...], Failure] = {}
        self.second_bugs: dict[tuple[str, ...], SecondBug] = {}
        """Those that only an edit of shapes or values brought, by their operators."""
        self._listener = listener
        self._at_hand = Candidates(checker, state.case)
        self._window: dict[str, PendingCheck] = {}
        self._next: tuple[State, Attempt] | None = None

    @property
    def scene(self) -> Scene:
        return self._candidates.scene(self.state)

    @property
    def _candidates(self) -> Candidates:
        if self._at_hand.case is not self.state.case:
            self._at_hand = Candidates(self.checker, self.state.case)
        return self._at_hand

    def run(self) -> None:
        while self.step():
            pass

    def peek(self) -> Attempt | None:
        """The next candidate worth a check; None at the fixed point."""
        if self._next and self._next[0] is self.state:
            return self._next[1]
        if self.state.focus is None:
            self._locate()
        while True:
            state = self.state
            for attempt in self._candidates.attempts(state):
                self._next = state, attempt
                return attempt
            state = state.after_sweep(self.passes)
            if state.must_settle:
                self.state = self._settled(state)
                continue
            self.state = state
            if state.pass_name is None:
                return None

    def step(self) -> Tried | None:
        attempt = self.peek()
        if attempt is None:
            return None
        proposal, before = attempt.proposal, self.state
        refused = replace(before, cursor=proposal.if_refused)
        if before.signature.plan == ONCE:
            following = self._candidates.coming(refused, self.passes)
            self._move_window(
                [attempt.candidate, *islice(following, self.checker.workers.jobs - 1)]
            )
        candidate, verdict = self._ask(proposal.edit, attempt.candidate)
        if verdict.signature:
            self._adopt(
                attempt.pass_name, proposal.edit, candidate, verdict.signature, proposal.if_taken
            )
        else:
            self._candidates.refuse(attempt)
            self.state = refused
        return self._announce(attempt.pass_name, proposal.edit, verdict, before.case)

    def submit(self, edit: Edit) -> Tried:
        """A user's own edit. It need not be smaller, but passes the same gate."""
        before, candidate = self.state, edit.build()
        if candidate is None:
            verdict = Verdict(Answer.CANNOT_TELL, "no valid model would be left")
        elif reason := self._candidates.objection(before, edit, candidate):
            verdict = Verdict(Answer.CANNOT_TELL, reason)
        else:
            candidate, verdict = self._ask(edit, candidate)
            if verdict.signature:
                self._adopt("user", edit, candidate, verdict.signature, ())
                self.state = self.state.restarted()
        return self._announce("user", edit, verdict, before.case)

    def pin(self, names: Collection[str]) -> None:
        self._command(replace(self.state, pinned=self.state.pinned | set(names)).restarted())

    def select(self, pass_name: str) -> None:
        """Sweep with this pass next. That alone leaves nothing to undo."""
        self._go_to(replace(self.state, pass_name=pass_name, cursor=(), productive=False))

    def undo(self) -> bool:
        """Back to before the last adoption or pin."""
        if not self.history:
            return False
        self.state = self.history.pop()
        self._candidates.forget_refusals()
        return True

    def rewind(self, state: State, depth: int) -> None:
        """Back to any earlier state, at which the history held `depth` others."""
        self.state, self.history[depth:] = state, []
        self._candidates.forget_refusals()

    def change_signature(self, signature: Signature) -> None:
        """Start over on the best case, since the failure turned out to be other than thought."""
        self.state = replace(self.state, signature=signature).restarted()
        self._candidates.forget_refusals()

    def _command(self, state: State) -> None:
        self.history.append(self.state)
        self._go_to(state)

    def _go_to(self, state: State) -> None:
        self.state = state
        self._move_window([])  # it followed from the old state

    def _move_window(self, cases: Sequence[Case]) -> None:
        """Have these checks under way, one for each job. Their verdicts are still taken in turn."""
        wanted = {case.digest: case for case in cases}
        for digest in self._window.keys() - wanted.keys():
            self._window.pop(digest).cancel()
        for digest, case in wanted.items():
            self._window[digest] = self._window.get(digest) or self.checker.submit(case)

    def _ask(self, edit: Edit, candidate: Case) -> tuple[Case, Verdict]:
        verdict = self._judge(edit, candidate)
        stumbled = verdict.answer is Answer.CANNOT_TELL or (verdict.other and verdict.other.fault)
        if stumbled and edit.otherwise:
            other = edit.otherwise()
            new = other and other.digest != candidate.digest
            if other and new and self._candidates.is_progress(self.state, edit, other):
                return other, self._judge(edit, other)
        return candidate, verdict

    def _judge(self, edit: Edit, candidate: Case) -> Verdict:
        best, signature, exact = self.scene.recording, self.state.signature, edit.exact
        verdict = judge(self.checker, best, signature, candidate, exact=exact)
        # New neighbours can bring new bugs, so a cure is pinned before any rewrite is adopted.
        unguarded = verdict.signature and not (exact or signature.settled or signature.cure)
        if unguarded and (cure := find_cure(self.checker, best.case, signature)):
            verdict = judge(
                self.checker, best, replace(signature, cure=cure), candidate, exact=False
            )
        shown = verdict.signature
        if second := shown and second_bug(self.checker, best, shown, candidate, exact=exact):
            self.second_bugs.setdefault(second.operators, second)
            self.other_failures.setdefault(second.operators, second.failure)
            verdict = Verdict(Answer.FAILS_DIFFERENTLY, str(second))
        if other := verdict.other:
            classes = sorted({each.category for each in other.wrong})
            self.other_failures.setdefault((other.kind, other.pattern, *classes), other)
        return verdict

    def _adopt(
        self, name: str, edit: Edit, case: Case, signature: Signature, cursor: Cursor
    ) -> None:
        before = self.state
        step = Step(name, edit.summary, case.nodes, case.bytes, self.checker.budget.checks)
        state = before.adopting(case, signature, cursor, step)
        if signature.failure.kind != before.signature.failure.kind:
            self._listener(Note(f"The failure is now seen as: {signature.failure}"))
            state = state.restarted()
        self._command(state)

    def _announce(self, pass_name: str, edit: Edit, verdict: Verdict, before: Case) -> Tried:
        checks = self.checker.budget.checks
        tried = Tried(pass_name, edit.summary, verdict, before, self.state.case, checks)
        self._listener(tried)
        return tried

    def _locate(self) -> None:
        state, probing = self.state, any(each.name == "grow" for each in self.passes)
        probing &= bool(state.signature.failure.wrong)
        if probing:
            self._listener(Phase("locate"))
        signature, focus = find_region(self.checker, self.scene.recording, state.signature, probing)
        self.state = replace(state, signature=signature, focus=focus)
        self._listener(Phase("reduce"))

    def _settled(self, state: State) -> State:
        """Now that checks are cheap, look hard for flakiness, and pin the cure."""
        checker, signature = self.checker, state.signature
        steady = not (signature.failure.flaky or signature.failure.symptom == "hang")
        if steady and not checker.traits.asks:
            seen = checker.check(state.case, THRICE).failure
            if seen is None or seen.flaky:
                flaky = flaky_signature(checker, state.case, seen or signature.failure)
                self._listener(Note(f"The failure is now seen as: {flaky.failure}"))
                return replace(state, signature=flaky).restarted()
            all_needed = "delete" in state.spent and not state.pinned
            if all_needed and signature.suspects and not checker.traits.order_sensitive:
                # A suspect may be a mere victim of the other nodes, whose outputs are wrong too.
                signature = replace(signature, failure=seen) if seen.wrong else signature
        cure = signature.cure or find_cure(checker, state.case, signature)
        state = replace(state, signature=replace(signature, suspects=(), settled=True, cure=cure))
        # Settling admits what was refused before: an error's cause, or a cut without the suspects.
        self._candidates.forget_refusals()
        return state.restarted()
