"""`repair --backend`: the smallest change that makes a backend get the model right."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from reducer.errors import InputError
from reducer.graph.case import Case
from reducer.graph.open_sizes import open_sizes
from reducer.graph.types import with_functions_inlined
from reducer.inputs.sets import Example
from reducer.oracle.checker import Checker
from reducer.oracle.distance import largest_error
from reducer.oracle.find_failure import find_failure
from reducer.oracle.finding import Finding
from reducer.oracle.repeats import FEWEST_TRIALS
from reducer.oracle.setup_faults import require_sound_setup
from reducer.repairs.form import Grade, NoRepair, Repair
from reducer.repairs.untried import untried_bodies
from reducer.repairs.workarounds.costs import run_times, switch_that_cures
from reducer.repairs.workarounds.meaning import Departure, departure
from reducer.repairs.workarounds.search import Search, Step, Stuck, fits, with_model
from reducer.report.repair import Change
from reducer.search.chunks import listed
from reducer.search.events import Listener

_OVERFLOWS = (
    "The model itself overflows float16, on any backend that rounds as it should. Convert its "
    "float32 original with `repair --to fp16`."
)
_NO_REFERENCE = (
    "The reference cannot run the model, so nothing could show that a changed one means the same. "
    "Name another with --reference."
)
_NEEDS_SIZES = (
    "That failure goes away if the inputs' open sizes are fixed, which --fix-sizes allows."
)


@dataclass
class Workarounds:
    checker: Checker
    """After a search, it has the sides that the model needs."""
    listener: Listener
    warn: Callable[[str], None]
    may_fix_sizes: bool = False
    spare: Sequence[Example] = ()
    """Other inputs, to run a compiled model on first."""
    was_flaky: bool = False
    had_history: bool = False
    """A failure needed an earlier run."""

    @property
    def goal(self) -> str:
        return f"on {self.checker.sides.backend.label}"

    def search(self, examples: Sequence[Example]) -> Repair | NoRepair:
        first = find_failure(self.checker, examples, self.warn, self.spare, to_reduce=True)
        self.checker = first.checker.with_sides(earlier=None)
        first = replace(first, notes=(*first.notes, *self._on_untried_bodies(examples)))
        if first.signature is None:
            if first.status == "fails":
                return NoRepair(_OVERFLOWS)
            return self._as_it_is(first)
        require_sound_setup(first.checker, first.case, first.signature.failure)
        if self.checker.sides.reference is None:
            return NoRepair(_NO_REFERENCE)
        examples = sorted(examples, key=lambda each: each is not first.example)
        search = Search(self.checker, examples, self.listener, self.may_fix_sizes, self.spare)
        steps = search.run(first)
        self.was_flaky |= any(each.signature.failure.flaky for each in search.reduced)
        self.had_history |= any(each.checker.sides.earlier for each in search.reduced)
        if isinstance(steps, Stuck):
            notes = [*first.notes, *[_NEEDS_SIZES] * steps.needs_sizes]
            switch = switch_that_cures(first, search.switches)
            return NoRepair(steps.reason, steps.tried, notes, switch)
        return _repair(search, first, steps)

    def _on_untried_bodies(self, examples: Sequence[Example]) -> list[str]:
        model = with_functions_inlined(examples[0].case.model)
        holders = sorted({node.name for node, _ in untried_bodies(model, self.checker, examples)})
        said = (
            f"None of the search's inputs runs a body of {listed(holders)}, so the backend may "
            "still get that wrong. Add inputs that do."
        )
        return [said] if holders else []

    def _as_it_is(self, found: Finding) -> Repair | NoRepair:
        checker, case = self.checker, found.example.case
        departs = departure(checker, checker.sides.backend, case, case)
        if departs and departs.by_rounding and not found.example.generated:
            return NoRepair(f"The backend has no bug to work round, but {departs.summary}.")
        return Repair(case, [], "", found.notes)

    def grade(self, checker: Checker, example: Example, repaired: Case) -> Grade | None:
        """As `check` would judge the file, and then against the original."""
        sides = self.checker.sides
        repeat = sides.repeat or (FEWEST_TRIALS if self.was_flaky else 1)
        checker = replace(checker, sides=replace(sides, repeat=repeat, closely=True))
        if not (fits(repaired) and checker.expected(example.case)):
            return None
        spare = with_model(self.spare if self.had_history else (), repaired)
        try:
            found = find_failure(checker, [replace(example, case=repaired)], self.warn, spare)
        except InputError as error:
            return Grade(False, str(error).rstrip("."))
        if found.status == "fails" and not found.signature:
            return None  # the model's own overflow, on inputs that go too far
        checker = found.checker.with_sides(closely=True)
        if found.signature:
            departs: Departure | None = Departure(str(found.signature.failure))
        else:
            departs = departure(checker, sides.backend, example.case, repaired)
        if departs:
            return None if departs.says_nothing(checker, example) else Grade(False, departs.summary)
        return _passed(found)


def _repair(search: Search, first: Finding, steps: list[Step]) -> Repair:
    assert first.signature is not None
    made = search.made(steps)
    case, switch = made[-1].case, switch_that_cures(first, search.switches)
    changes = [
        Change(_sentence(step, len(each.nodes)), each.nodes, step.why, step.without)
        for step, each in zip(steps, made, strict=True)
    ]
    return Repair(
        case,
        changes,
        str(first.signature.failure).rstrip("."),
        first.notes,
        fixes_sizes=open_sizes(case).keys() != open_sizes(search.original).keys(),
        switch=switch,
        run_times=run_times(first, case, switch),
    )


def _sentence(step: Step, places: int) -> str:
    return step.change.summary + f", in {places:,} places" * (places > 1) + "."


def _passed(found: Finding) -> Grade:
    checker, reference = found.checker, found.checker.sides.reference
    got = next(checker.runs(found.case)).values
    errors = (largest_error(value, got[n]) for n, value in checker.expected(found.case).items())
    error = max(filter(None, errors), default=0.0)
    how = "differs only by amplified rounding from" if found.status == "rounding" else "agrees with"
    said = f"it {how} {reference and reference.label}, with a largest error of {error:.3g}"
    return Grade(True, said, error)
