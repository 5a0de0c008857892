"""Holds the model to the user's `--expected` values, which come from PyTorch or elsewhere."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from reducer.commands.session import Session
from reducer.errors import InputError
from reducer.inputs.sets import read_expected
from reducer.oracle.cache import Cache
from reducer.oracle.checker import Checker, Values
from reducer.oracle.failure import Failure, Observation
from reducer.oracle.finding import Example, Finding
from reducer.oracle.randomness import freeze_draws
from reducer.workers.backend import Backend

UNEXPECTED = "unexpected"


@dataclass(frozen=True)
class Unexpected:
    """The model itself is wrong: neither side gives the user's values."""

    example: Example
    expected: Values
    got: Values
    failure: Failure


@dataclass(frozen=True)
class Expectation:
    notes: tuple[str, ...] = ()
    unexpected: Unexpected | None = None
    """Only where the backend has no failure of its own, which would come first."""


def hold_to_expected(session: Session, finding: Finding) -> Expectation:
    if (spec := session.settings.expected) is None:
        return Expectation()
    tried = (finding.example, *finding.others)
    given = [
        (each, read_expected(session.source, spec, session.store, each.position))
        for each in [each for each in tried if not each.generated] or tried[:1]
    ]
    found = [_held_to(session, example, values) for example, values in given]
    wrong = [each for each in found if each.unexpected]
    # One set of outputs for several sets of inputs does not say which of them it belongs to.
    is_one_set = len({repr(values) for _, values in given}) == 1
    if not wrong or (is_one_set and len(wrong) < len(found)):
        return next(each for each in found if not each.unexpected)
    if finding.status == "fails":
        return Expectation(wrong[0].notes)
    if given[0][0].generated:
        raise InputError(
            "--expected: these outputs cannot belong to inputs that were generated. Give the "
            "inputs that they were computed from, with --inputs."
        )
    return wrong[0]


def _held_to(session: Session, example: Example, given: Values) -> Expectation:
    checker, case = session.checker, example.case
    judged = example.only_outputs or case.output_names
    if not (expected := {name: value for name, value in given.items() if name in judged}):
        return Expectation(("Your expected outputs have none of those that --only-output names.",))
    seen = {
        name: _on(checker, side).check(case, expected=expected) for name, side in _sides(checker)
    }
    if agreeing := [name for name, each in seen.items() if not each.failure]:
        loosely = ", but for rounding" * all(seen[name].rounding for name in agreeing)
        return Expectation((f"Your expected outputs match {' and '.join(agreeing)}{loosely}.",))
    failure = _wrong_values(seen.values())
    if failure is None:
        return Expectation(("No side gives values to compare your expected outputs with.",))
    if freeze_draws(case, checker.recorder)[1]:
        return Expectation(("The model draws random numbers, so no outputs can be expected.",))
    note = (
        f"Your expected outputs match neither side ({failure}). If they belong to these inputs, "
        "the model does not compute what they came from."
    )
    return Expectation((note,), Unexpected(example, expected, checker.expected(case), failure))


def _sides(checker: Checker) -> Iterator[tuple[str, Backend]]:
    if reference := checker.sides.reference:
        yield f"the reference ({reference.label})", reference
    if not checker.traits.judges:
        yield f"the backend ({checker.sides.backend.label})", checker.sides.backend


def _on(checker: Checker, side: Backend) -> Checker:
    """A cache knows neither which side ran a case nor what was expected of it."""
    return replace(checker.with_sides(backend=side, earlier=None, closely=False), cache=Cache())


def _wrong_values(seen: Iterable[Observation]) -> Failure | None:
    return next((each.failure for each in seen if each.failure and each.failure.wrong), None)
