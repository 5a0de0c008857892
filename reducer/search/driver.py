"""The one search loop. Step mode, resuming and parallel runs are all ways of calling it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from reducer.graph.case import Case
from reducer.immutable import immutable
from reducer.oracle.cure import find_cure
from reducer.oracle.failure import Failure
from reducer.oracle.flakiness import flaky_target
from reducer.oracle.gate import Answer, Verdict, judge
from reducer.oracle.identity import Target
from reducer.oracle.observer import Observer
from reducer.oracle.recent import Recent
from reducer.oracle.repeats import ONCE, THRICE
from reducer.search.events import Listener, Note, Phase, Tried
from reducer.search.focus import find_focus
from reducer.search.passes.table import PASSES, Pass, Stage
from reducer.search.passes.vetting import still_ends
from reducer.search.proposal import Cursor, Edit, Proposal, Scene
from reducer.search.state import State, Step

BUILT_AHEAD = 64
_BY_NAME = {each.name: each for each in PASSES}


@immutable
class Attempt:
    """What the next step will try."""

    pass_name: str
    proposal: Proposal
    candidate: Case


class Driver:
    """An interrupted call leaves `state` as it was, or fully moved on."""

    def __init__(
        self,
        observer: Observer,
        state: State,
        passes: Sequence[Pass],
        listener: Listener = lambda event: None,
    ) -> None:
        self.observer, self.state, self.passes = observer, state, passes
        self.history: list[State] = []
        """The state before each adoption and each command, oldest first."""
        self.other_failures: dict[tuple[object, ...], Failure] = {}
        self._listener = listener
        self._scene: Scene | None = None
        self._refused: set[tuple[str, bool]] = set()
        self._next: tuple[State, Attempt] | None = None
        self._built: Recent[tuple[Proposal, Case | None] | None] = Recent(BUILT_AHEAD)

    @property
    def scene(self) -> Scene:
        state, scene, recorder = self.state, self._scene, self.observer.recorder
        if scene is None or scene.case is not state.case:
            traits = self.observer.rig.traits
            scene = Scene(
                recorder.record(state.case),
                recorder.evaluate,
                constant_shapes=traits.constant_shapes,
                order_sensitive=traits.order_sensitive,
            )
            self._refused.clear()
            self._built.clear()
        known: dict[str, Any] = {
            "wrong_outputs": state.target.failure.outputs,
            "focus": state.focus or (),
            "pinned": state.pinned,
            "settled": state.target.settled,
        }
        # Passes cache what they list by the scene, so it is replaced only when it has changed.
        unchanged = all(getattr(scene, name) == value for name, value in known.items())
        self._scene = scene if unchanged else replace(scene, **known)
        return self._scene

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
            if state.pass_name:
                for attempt in self._attempts(state.pass_name, state.cursor):
                    self._next = state, attempt
                    return attempt
            state = state.after_sweep(self.passes)
            if _must_settle(state):
                self.state = self._settled(state)
                continue
            self.state = state
            if state.pass_name is None:
                return None

    def step(self) -> Tried | None:
        attempt = self.peek()
        if attempt is None:
            return None
        proposal = attempt.proposal
        if self.state.target.plan == ONCE:
            self.observer.begin_in_turn(attempt.candidate, self._following(attempt))
        candidate, verdict = self._ask(proposal.edit, attempt.candidate)
        before = self.state
        if verdict.target:
            self._adopt(
                attempt.pass_name, proposal.edit, candidate, verdict.target, proposal.if_taken
            )
        else:
            self._refused.add((attempt.candidate.digest, proposal.edit.exact))
            self.state = replace(before, cursor=proposal.if_refused)
        return self._announce(attempt.pass_name, proposal.edit, verdict, before.case)

    def submit(self, edit: Edit) -> Tried:
        """A user's own edit. It need not be smaller, but passes the same gate."""
        before, candidate = self.state, edit.build()
        if candidate is None:
            verdict = Verdict(Answer.CANNOT_TELL, "no valid model would be left")
        elif reason := self._objection(edit, candidate):
            verdict = Verdict(Answer.CANNOT_TELL, reason)
        else:
            candidate, verdict = self._ask(edit, candidate)
            if verdict.target:
                self._adopt("user", edit, candidate, verdict.target, ())
                self.state = self.state.restarted()
        return self._announce("user", edit, verdict, before.case)

    def pin(self, names: Collection[str]) -> None:
        self._command(replace(self.state, pinned=self.state.pinned | set(names)).restarted())

    def select(self, pass_name: str) -> None:
        """Sweep with this pass next."""
        self._command(replace(self.state, pass_name=pass_name, cursor=(), productive=False))

    def undo(self) -> bool:
        """Back to before the last adoption or command."""
        if not self.history:
            return False
        self.state = self.history.pop()
        self._refused.clear()
        return True

    def rewind(self, state: State, depth: int) -> None:
        """Back to any earlier state, at which the history held `depth` others."""
        self.state, self.history[depth:] = state, []
        self._refused.clear()

    def retarget(self, target: Target) -> None:
        """Start over on the best case, since the failure turned out to be other than thought."""
        self.state = replace(self.state, target=target).restarted()
        self._refused.clear()

    def _command(self, state: State) -> None:
        self.history.append(self.state)
        self.state = state
        self.observer.rig.abandon()  # what was begun ahead followed from the old state

    def _attempts(self, pass_name: str, cursor: Cursor) -> Iterator[Attempt]:
        """What the pass tries from here on, if all is refused."""
        scene = self.scene
        build = partial(self._build, scene, pass_name)
        while built := self._built.get((scene, pass_name, cursor), partial(build, cursor)):
            proposal, candidate = built
            cursor = proposal.if_refused
            if candidate and (candidate.digest, proposal.edit.exact) not in self._refused:
                yield Attempt(pass_name, proposal, candidate)

    def _build(
        self, scene: Scene, pass_name: str, cursor: Cursor
    ) -> tuple[Proposal, Case | None] | None:
        """A proposal, with its candidate if that would be progress."""
        proposal = _BY_NAME[pass_name].propose(scene, cursor)
        if proposal is None:
            return None
        candidate = proposal.edit.build()
        progress = candidate and self._is_progress(proposal.edit, candidate)
        return proposal, candidate if progress else None

    def _following(self, attempt: Attempt) -> Iterator[Case]:
        """The candidates after this one if all is refused, as far as that is known beforehand."""
        state = replace(self.state, cursor=attempt.proposal.if_refused)
        while state.pass_name and not _must_settle(state):
            yield from (each.candidate for each in self._attempts(state.pass_name, state.cursor))
            state = state.after_sweep(self.passes)

    def _is_progress(self, edit: Edit, candidate: Case) -> bool:
        if not candidate.smaller_than(self.state.case) or self._objection(edit, candidate):
            return False
        return edit.exact or still_ends(self.scene, candidate)

    def _objection(self, edit: Edit, candidate: Case) -> str:
        if lost := self.state.pinned and sorted(self.state.pinned - candidate.node_names):
            return f"{lost[0]} is pinned"
        if self.observer.rig.traits.own_inputs and not edit.exact:
            return "the check brings its own inputs, so values must stay as they are"
        return ""

    def _ask(self, edit: Edit, candidate: Case) -> tuple[Case, Verdict]:
        verdict = self._judge(edit, candidate)
        stumbled = verdict.answer is Answer.CANNOT_TELL or (verdict.other and verdict.other.fault)
        if stumbled and edit.otherwise:
            other = edit.otherwise()
            if other and other.digest != candidate.digest and self._is_progress(edit, other):
                return other, self._judge(edit, other)
        return candidate, verdict

    def _judge(self, edit: Edit, candidate: Case) -> Verdict:
        best, target = self.scene.recording, self.state.target
        verdict = judge(self.observer, best, target, candidate, exact=edit.exact)
        # New neighbours can bring new bugs, so a cure is pinned before any rewrite is adopted.
        unguarded = verdict.target and not (edit.exact or target.settled or target.cure)
        if unguarded and (cure := find_cure(self.observer, best.case, target)):
            verdict = judge(self.observer, best, replace(target, cure=cure), candidate, exact=False)
        self.observer.rig.abandon(candidate)
        if other := verdict.other:
            classes = sorted({each.category for each in other.wrong})
            self.other_failures.setdefault((other.kind, other.pattern, *classes), other)
        return verdict

    def _adopt(self, name: str, edit: Edit, case: Case, target: Target, cursor: Cursor) -> None:
        before = self.state
        step = Step(name, edit.summary, case.nodes, case.bytes, self.observer.setup.ledger.checks)
        state = before.adopting(case, target, cursor, step)
        if target.failure.kind != before.target.failure.kind:
            self._listener(Note(f"The failure is now seen as: {target.failure}"))
            state = state.restarted()
        self._command(state)

    def _announce(self, pass_name: str, edit: Edit, verdict: Verdict, before: Case) -> Tried:
        checks = self.observer.setup.ledger.checks
        tried = Tried(pass_name, edit.summary, verdict, before, self.state.case, checks)
        self._listener(tried)
        return tried

    def _locate(self) -> None:
        state, probing = self.state, any(each.name == "grow" for each in self.passes)
        probing &= bool(state.target.failure.wrong)
        if probing:
            self._listener(Phase("locate"))
        target, focus = find_focus(self.observer, self.scene.recording, state.target, probing)
        self.state = replace(state, target=target, focus=focus)
        self._listener(Phase("reduce"))

    def _settled(self, state: State) -> State:
        """Now that checks are cheap, look hard for flakiness, and pin the cure."""
        observer, target = self.observer, state.target
        steady = not (target.failure.flaky or target.failure.symptom == "hang")
        if steady and not observer.rig.traits.asks:
            seen = observer.observe(state.case, THRICE).failure
            if seen is None or seen.flaky:
                flaky = flaky_target(observer, state.case, seen or target.failure)
                self._listener(Note(f"The failure is now seen as: {flaky.failure}"))
                return replace(state, target=flaky).restarted()
        cure = target.cure or find_cure(observer, state.case, target)
        state = replace(state, target=replace(target, suspects=(), settled=True, cure=cure))
        # Settling admits what was refused before: an error's cause, or a cut without the suspects.
        self._refused.clear()
        return state.restarted()


def _must_settle(state: State) -> bool:
    rewriting = state.pass_name is None or _BY_NAME[state.pass_name].stage > Stage.NODES
    return rewriting and not state.target.settled
