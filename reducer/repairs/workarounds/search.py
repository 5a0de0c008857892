"""Reduces a failure, cures the small case, changes the whole model, and goes on until it agrees."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from reducer.errors import InputError
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.open_sizes import open_sizes
from reducer.graph.types import conforms
from reducer.inputs.sets import Example
from reducer.oracle.checker import Checker
from reducer.oracle.failure import Failure
from reducer.oracle.find_failure import find_failure
from reducer.oracle.finding import Finding
from reducer.repairs.workarounds import whole_model
from reducer.repairs.workarounds.change import Change, Changed, all_of
from reducer.repairs.workarounds.cures import Outcome, SmallCase
from reducer.repairs.workarounds.meaning import departure
from reducer.report.spelling import clipped
from reducer.search.driver import Driver
from reducer.search.events import Attempted, Confirmed, Listener, Phase
from reducer.search.passes.table import choose_passes
from reducer.search.state import State
from reducer.workers.limits import HANG_SEARCH_SHARE

PASSES = ("grow", "slice", "halve", "outputs", "delete", "unwrap", "bodies")
"""These keep the model's own edges, shapes and values, so that a cure carries over to it."""
MOST_REDUCTIONS = 60
MOST_CURES = 3
"""Of one small case, tried on the whole model."""
MOST_STACKED = 5
"""Changes at one place, each for a failure that the last one left or brought."""
MOST_HOPES = 2
"""Of those, the ones that only turn a failure into another."""
LONGEST_QUOTE = 200


@dataclass(frozen=True)
class Step:
    change: Change
    why: str
    place: frozenset[str] = frozenset()
    """The nodes that failed, and those that the change has added."""
    without: str = ""


@dataclass(frozen=True)
class Stuck:
    reason: str
    place: frozenset[str] = frozenset()
    """The nodes that fail. Empty if any change so far may be to blame."""
    tried: tuple[str, ...] = ()
    needs_sizes: bool = False
    """Fixed sizes, which the user has not allowed, cure it."""


@dataclass
class Search:
    checker: Checker
    examples: Sequence[Example]
    listener: Listener
    may_fix_sizes: bool
    spare: Sequence[Example] = ()
    reduced: list[SmallCase] = field(default_factory=list)

    @property
    def switches(self) -> list[str]:
        """The backend's own, which cure the small cases so far."""
        return list(dict.fromkeys(name for each in self.reduced for name in each.signature.cure))

    @property
    def original(self) -> Case:
        return self.examples[0].case

    def run(self, first: Finding) -> list[Step] | Stuck:
        """`first` is how the model fails as it is."""
        why = "No other change can be made inside a function."
        if inlined := self._applied(whole_model.INLINED, self.original):
            steps = self._go_on(inlined.case, [Step(whole_model.INLINED, why)])
        else:
            steps = self._cure(first, self.original, [])
        return steps if isinstance(steps, Stuck) else self._needed(steps)

    def made(self, steps: Sequence[Step]) -> list[Changed]:
        changes = (each.change for each in steps)
        return all_of(changes, self.original, self.checker.recorder.evaluate)

    def _go_on(self, model: Case, steps: list[Step]) -> list[Step] | Stuck:
        found = self._look(model)
        if isinstance(found, str):
            return Stuck(f"It is still not right: {found}.")
        return self._cure(found, model, steps) if found else steps

    def _look(self, model: Case) -> Finding | str | None:
        """How the changed model fails, or else what speaks against it."""
        self.listener(Phase("confirm"))
        examples, spare = with_model(self.examples, model), with_model(self.spare, model)
        try:
            found = find_failure(self.checker, examples, lambda text: None, spare, to_reduce=True)
        except InputError as error:
            return str(error).rstrip(".")
        if found.signature:
            return found
        checker = self.checker.with_sides(closely=True)
        for example in examples:
            original = replace(example, case=example.case.with_model(self.original.model))
            departs = departure(checker, checker.sides.backend, original.case, example.case)
            if departs and not departs.says_nothing(checker, original):
                return departs.summary
        return None

    def _cure(self, found: Finding, model: Case, steps: list[Step]) -> list[Step] | Stuck:
        if len(self.reduced) >= MOST_REDUCTIONS:
            return Stuck(f"The model still fails after {MOST_REDUCTIONS} failures were reduced.")
        small, tried = self._reduced(found), list[Outcome]()
        place, what = small.case.node_names, _described(small)
        stacked = sum(not each.place.isdisjoint(place) for each in steps)
        cures = self._cures(small, self._sizes(found), tried, hopeful=stacked < MOST_HOPES)
        whole = found.example.case
        applied = ((each, made) for each in cures if (made := self._applied(each, whole, place)))
        setbacks = []
        for change, made in islice(applied, MOST_CURES * (stacked < MOST_STACKED)):
            added = made.case.node_names - model.node_names
            step = Step(change, f"{what}.", place | added)
            ending = self._go_on(made.case, [*steps, step])
            if not isinstance(ending, Stuck):
                return ending
            if made.nodes and ending.place and ending.place.isdisjoint({*step.place, *made.nodes}):
                # It is another failure, which no other cure of this one would touch.
                earlier = f"{change.summary}: that was for an earlier failure. {step.why}"
                return replace(ending, tried=(earlier, *ending.tried))
            setbacks.append(f"{change.summary}, in the whole model. {ending.reason}")
        lines = [f"{each.change.summary}: {clipped(str(each), LONGEST_QUOTE)}" for each in tried]
        needs_sizes = not self.may_fix_sizes and _is_cured_by_sizes(small)
        end = "no change for it makes the whole model right" if setbacks else "no change cures that"
        return Stuck(f"{what}, and {end}.", place, (*setbacks, *lines), needs_sizes)

    def _reduced(self, found: Finding) -> SmallCase:
        assert found.signature is not None
        checker, failure = found.checker, found.signature.failure
        if failure.symptom == "hang":
            limits = replace(checker.sides.limits, share=HANG_SEARCH_SHARE)
            checker = checker.with_sides(limits=limits)
        self.listener(Confirmed(found.case, failure))
        passes = choose_passes(checker.traits, PASSES)
        driver = Driver(checker, State(found.case, found.signature), passes, self.listener)
        with _alone_if(checker, failure.symptom == "hang"):
            driver.run()
        self.listener(Phase("repair"))
        state = driver.state
        self.reduced.append(
            SmallCase(checker.with_sides(closely=True), state.case, state.signature)
        )
        return self.reduced[-1]

    def _cures(
        self, small: SmallCase, sizes: dict[str, int], tried: list[Outcome], *, hopeful: bool
    ) -> Iterator[Change]:
        """Those that cure it; failing that, those that may have uncovered the next failure."""
        for outcome in small.outcomes(small.changes(sizes)):
            checks = self.checker.budget.checks
            self.listener(Attempted(outcome.change.summary, str(outcome), outcome.cures, checks))
            if outcome.cures:
                yield outcome.change
            else:
                tried.append(outcome)
        moved = (each.change for each in tried if each.failure and small.is_other(each.failure))
        all_sizes = list(whole_model.fixed_sizes(sizes))[-1:]  # a cut loses the unnamed ones
        yield from chain(all_sizes, moved) if hopeful else ()

    def _sizes(self, found: Finding) -> dict[str, int]:
        """Those that may be fixed: the failing ones, if none of the user's inputs has others."""
        given = [open_sizes(each.case) for each in self.examples if not each.generated]
        return {
            name: size
            for name, size in open_sizes(found.example.case).items()
            if self.may_fix_sizes and all(each.get(name) == size for each in given)
        }

    def _applied(
        self, change: Change, model: Case, place: frozenset[str] = frozenset()
    ) -> Changed | None:
        """None unless it reaches the `place`, and the reference sees the same model in it."""
        made = change.apply(model, self.checker.recorder.evaluate)
        if made is None or (made.nodes and place & model.node_names and not place & {*made.nodes}):
            return None
        assert self.checker.sides.reference is not None
        departs = departure(self.checker, self.checker.sides.reference, model, made.case)
        if departs is None or departs.by_rounding:  # the latter is for the last look to judge
            return made
        self.listener(Attempted(change.summary, departs.summary, False, self.checker.budget.checks))
        return None

    def _needed(self, steps: list[Step]) -> list[Step]:
        """A later change can make an earlier one needless."""
        kept: list[Step] = []
        for at, step in enumerate(steps):
            others = [*kept, *steps[at + 1 :]]
            if not others:
                return [step]
            if found := self._look(self.made(others)[-1].case):
                how = found if isinstance(found, str) else _failure_of(found)
                kept.append(replace(step, without=clipped(str(how), LONGEST_QUOTE)))
        return kept


def with_model(examples: Sequence[Example], model: Case) -> list[Example]:
    """The examples' inputs for a changed model, as far as it has not fixed other sizes."""
    changed = (replace(each, case=each.case.with_model(model.model)) for each in examples)
    return [each for each in changed if fits(each.case)]


def fits(case: Case) -> bool:
    """Whether the inputs have the sizes that the model declares."""
    return all(
        conforms(case.store.get_value(case.inputs[info.name]), info.type)
        for info in walk.fed_inputs(case.model.graph)
    )


@contextlib.contextmanager
def _alone_if(checker: Checker, hangs: bool) -> Iterator[None]:
    """Every hang that is seen beside other runs has to be waited for again."""
    workers, jobs = checker.workers, checker.workers.jobs
    workers.jobs = 1 if hangs else jobs
    try:
        yield
    finally:
        workers.jobs = jobs
        workers.rest()


def _failure_of(found: Finding) -> Failure:
    assert found.signature is not None
    return found.signature.failure


def _is_cured_by_sizes(small: SmallCase) -> bool:
    all_sizes = list(whole_model.fixed_sizes(open_sizes(small.case)))[-1:]
    return any(each.cures for each in small.outcomes(iter(all_sizes)))


def _described(small: SmallCase) -> str:
    nodes = [node for node in walk.all_nodes(small.case.model) if not walk.is_constant(node)]
    counts = Counter(node.op_type for node in nodes)
    words = [name if count == 1 else f"{count} {name}" for name, count in counts.items()]
    operators = " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
    failure, where = small.signature.failure, f" (at {nodes[-1].name})" if nodes else ""
    if failure.fault:
        said = clipped(str(failure), LONGEST_QUOTE).rstrip(".")
        return f"Given {operators}{where}, the backend fails: {said}"
    how = "values that change between runs" if failure.flaky else "wrong values"
    return f"Given {operators}{where}, the backend gives {how}"
