"""Holds the model to the user's `--expected` values, which come from PyTorch or elsewhere."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from reducer.align.activations import (
    Stretch,
    align_saved,
    matching_values,
    saved_outputs,
    unmatched_tail,
    wrong_stretches,
)
from reducer.align.alignment import Alignment
from reducer.align.differences import HALF_SHARE
from reducer.commands.session import Session
from reducer.errors import InputError
from reducer.files.refusal import listing
from reducer.graph.dtypes import is_float
from reducer.graph.store import Array, Value
from reducer.inputs.expected import Expected, read_expected
from reducer.inputs.sets import Example
from reducer.oracle.budget import Budget
from reducer.oracle.cache import Cache
from reducer.oracle.checker import Checker
from reducer.oracle.failure import Failure
from reducer.oracle.finding import Finding
from reducer.oracle.randomness import freeze_draws
from reducer.oracle.runs import Values
from reducer.report.spelling import counted
from reducer.workers.backend import Backend

UNEXPECTED = "unexpected"
_MAYBE = "If they belong to these inputs, the model does not compute what they came from."
_SAVE_MORE = "To find where, save the inner activations in the same file, as forward hooks do."


@dataclass(frozen=True)
class Unexpected:
    """The model itself is wrong: neither side gives the user's values."""

    checker: Checker = field(repr=False)
    """Its backend is the side that they were compared with."""
    example: Example
    expected: Values = field(repr=False)
    failure: Failure
    stretches: tuple[Stretch, ...]


@dataclass(frozen=True)
class Expectation:
    notes: tuple[str, ...] = ()
    unexpected: Unexpected | None = None
    """Only where the backend has no failure of its own, which would come first."""


def hold_to_expected(session: Session, finding: Finding) -> Expectation:
    if (spec := session.settings.expected) is None:
        return Expectation()
    sets, tried = read_expected(session.source, spec, session.store), finding.example
    examples = [each for each in (tried, *finding.others) if not each.generated] or [tried]
    if sets[1:] and (beyond := [each for each in examples if each.position >= len(sets)]):
        raise InputError(
            f"--expected holds {len(sets)} sets of outputs, but the inputs in use are set "
            f"{beyond[0].position + 1}. Give the outputs that belong to them."
        )
    found = [_held_to(session, each, sets[each.position if sets[1:] else 0]) for each in examples]
    wrong = [each for each in found if each.unexpected]
    # One set of outputs does not say which of several sets of inputs it belongs to.
    if not wrong or (not sets[1:] and len(wrong) < len(found)):
        return next(each for each in found if not each.unexpected)
    if finding.status == "fails":
        return Expectation(wrong[0].notes[:1])
    if examples[0].generated:
        raise _not_of_these_inputs()
    return wrong[0]


def _held_to(session: Session, example: Example, saved: Expected) -> Expectation:
    case = example.case
    if not (sides := dict(_sides(session.checker, narrow=saved.narrow))):
        return Expectation(("No side gives values to compare your expected outputs with.",))
    if freeze_draws(case, session.checker.recorder)[1]:
        return Expectation(("The model draws random numbers, so no outputs can be expected.",))
    first, notes = next(iter(sides.values())), list[str]()
    if not (outputs := saved.outputs):
        alignment = align_saved(first, case, {}, saved.activations, narrow=saved.narrow)
        names, got = saved_outputs(alignment), first.recorder.record(case)
        outputs = {n: _like(got.value(n), saved.activations[each]) for n, each in names.items()}
        notes = [f"Your value {each!r} was taken for the output {n}." for n, each in names.items()]
        if not outputs:
            return _by_activations_alone(first, example, alignment)
    judged = example.only_outputs or case.output_names
    if not (expected := {name: value for name, value in outputs.items() if name in judged}):
        return Expectation(("Your expected outputs have none of those that --only-output names.",))
    seen = {name: side.check(case, expected=expected) for name, side in sides.items()}
    if agreeing := [name for name, each in seen.items() if not each.failure]:
        loosely = ", but for rounding" * all(seen[name].rounding for name in agreeing)
        said = f"Your expected outputs match {' and '.join(agreeing)}{loosely}."
        return Expectation((said, *notes))
    failure = next(iter(seen.values())).failure
    if failure is None or failure.fault:
        return Expectation(("No side gives values to compare your expected outputs with.",))
    stretches: list[Stretch] = []
    if saved.activations and not first.recorder.record(case).made_up:
        wrong = {name: expected[name] for name in failure.outputs}
        alignment = align_saved(first, case, wrong, saved.activations, narrow=saved.narrow)
        if len(alignment.matches) > len(wrong):
            stretches = wrong_stretches(first, alignment)
        notes.append(_tally(alignment))
    said = f"Your expected outputs match neither side ({failure}). {_MAYBE}"
    found = Unexpected(first, example, expected, failure, tuple(stretches))
    return Expectation((said, *(notes or [_SAVE_MORE])), found)


def _by_activations_alone(checker: Checker, example: Example, alignment: Alignment) -> Expectation:
    found = wrong_stretches(checker, alignment) if alignment.parted else ()
    stretches = tuple(each for each in found if each.failure)
    if stretches and (failure := stretches[0].failure):
        notes = f"Some of your activations match nothing. {_MAYBE}", _tally(alignment)
        return Expectation(notes, Unexpected(checker, example, {}, failure, stretches))
    if not (tail := unmatched_tail(alignment)):
        return Expectation((f"{_tally(alignment)} The outputs are not among them.",))
    if example.generated:
        raise _not_of_these_inputs()
    raise InputError(
        f"--expected: nothing in the model matches {listing(tail)}, and none of the values can be "
        f"one of its outputs, {listing(example.case.output_names)}. Save the outputs too, under "
        "those names."
    )


def _tally(alignment: Alignment) -> str:
    matching = matching_values(alignment)
    distinct = counted(len(alignment.known.values), "distinct value")
    behind = ", once each wrong one is replaced by yours" * bool(alignment.parted)
    return f"Of your {distinct}, the model has {len(matching):,}{behind}."


def _like(output: Value, saved: Array) -> Array:
    dtype = np.asarray(output).dtype
    return saved.astype(dtype) if is_float(dtype) == is_float(saved.dtype) else saved


def _sides(checker: Checker, *, narrow: bool) -> Iterator[tuple[str, Checker]]:
    def on(side: Backend) -> Checker:
        """A cache knows neither which side ran a case nor what was expected of it."""
        rules = checker.sides.tolerances
        rules = replace(rules, share=HALF_SHARE) if narrow else rules
        other = checker.with_sides(backend=side, earlier=None, closely=False, tolerances=rules)
        return replace(other, cache=Cache(), budget=Budget())

    if reference := checker.sides.reference:
        yield f"the reference ({reference.label})", on(reference)
    if not checker.traits.judges:
        yield f"the backend ({checker.sides.backend.label})", on(checker.sides.backend)


def _not_of_these_inputs() -> InputError:
    return InputError(
        "--expected: these values cannot belong to inputs that were generated. Give the inputs "
        "that they were computed from, with --inputs."
    )
