"""Compares two model files: the first on the reference, and the second on the backend."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from reducer.align.differences import Differences, find_differences, kind_of_copy, observe
from reducer.align.pair import Pair
from reducer.commands.interface import Interface
from reducer.commands.session import Session, model_path
from reducer.errors import InputError
from reducer.files.source import Source, open_source
from reducer.inputs.sets import Example
from reducer.oracle.cache import Cache
from reducer.oracle.find_failure import calibrated
from reducer.report.folder import TRANSFORMED
from reducer.report.spelling import model_names
from reducer.search.events import Note, Phase
from reducer.workers.runner import Fault, Outputs


@dataclass(frozen=True)
class Second:
    """The model that is compared with the session's."""

    source: Source
    name: str
    interface: Interface


@dataclass(frozen=True)
class Compared:
    example: Example
    pair: Pair
    differences: Differences
    notes: tuple[str, ...]


def open_second(session: Session) -> Second | None:
    """The one that the user named, or that of an earlier result for two files.

    The session is then set up for the two of them.
    """
    settings, first = session.settings, session.source
    folder = session.checker.workers.host.scratch.folder
    if settings.after is not None:
        path = model_path(settings.after, folder / "after.onnx")
    elif first.result and first.result.get("after") and first.result.get("kind") == "mismatch":
        path, settings = first.path.with_name(TRANSFORMED), replace(settings, after=TRANSFORMED)
    else:
        return None
    source = open_source(path, session.store, folder)
    for note in source.notes:
        session.warn(f"{path.name}: {note}")
    is_result = session.settings.after is None
    names = model_names(first.path.name if is_result else settings.model_name, path.name)
    interface = Interface(first.model, source.model, names, settings.only_outputs)
    interface.require_common()
    if not (settings.inputs or first.data_sets):
        settings = replace(settings, shapes={**interface.fixed_shapes(), **settings.shapes})
    session.settings = settings
    if not settings.backend:  # so that only the files differ
        session.checker = session.checker.with_sides(backend=session.sides.reference)
    return Second(source, path.name, interface)


def compare_files(session: Session, second: Second) -> Compared:
    """On the first inputs on which they differ, or else on those with the largest error."""
    session.listener(Phase("confirm"))
    settings, found = session.settings, list[Compared]()
    deadline = settings.time_limit and time.monotonic() + settings.time_limit
    for example in _examples(session, second):
        checker = session.checker
        pair, drew = second.interface.pair_on(example.case, checker.recorder)
        # A copy is measured place by place, which is too dear to repeat on inputs of our making.
        if found and example.generated and kind_of_copy(pair):
            break
        announce = partial(session.listener, Phase("match"))
        differences = find_differences(checker, pair, (settings.max_checks, deadline), announce)
        notes = _notes(session, second, pair, differences, drew)
        found.append(Compared(example, pair, differences, tuple(notes)))
        if differences.status == "fails":
            found = found[-1:]
            break
    chosen = max(found, key=lambda each: (not each.example.extreme, each.differences.error))
    for note in chosen.example.notes:
        session.listener(Note(note))
    return chosen


def _examples(session: Session, second: Second) -> Iterator[Example]:
    """Those that the reference runs the first model on."""
    refusal, is_first = None, True
    for example in session.examples():
        outcome = session.checker.reference_outcome(example.case)
        if isinstance(outcome, Fault):
            refusal = refusal or outcome
            if not example.generated:
                session.warn(f"{example.origin} was passed over: the reference gives {outcome}.")
        elif isinstance(outcome, Outputs):
            if is_first:
                checker = calibrated(session.checker, example.case, outcome.seconds, session.warn)
                session.checker, is_first = checker.with_sides(closely=True), False
            yield example
    if is_first:
        raise InputError(
            f"Nothing to compare with: the reference cannot run {second.interface.names[1]} "
            f"({refusal}). Name the model that is right first, give inputs that suit it with "
            "--inputs, or choose another --reference."
        )


def _notes(
    session: Session, second: Second, pair: Pair, found: Differences, drew: list[str]
) -> Iterator[str]:
    checker, name = session.checker, second.interface.names[0]
    backend, reference = checker.sides.backend, checker.sides.reference
    if drew:
        yield f"The models draw random numbers, as at {drew[0]}. Both were given the same ones."
    if found.shown and not found.seen.failure:
        yield "On these inputs, the outputs stay within the tolerance. On others they may not."
    if found.status == "fails" and (copy := kind_of_copy(Pair(pair.after, pair.before))):
        yield (
            f"{second.interface.names[1]} looks like a {copy} copy of {name}. If so, name it "
            "second, and its rounding is allowed for."
        )
    if found.adds_up:
        yield "No place has more error than its precision explains. Together they have too much."
    if (overflow := found.overflow) and overflow.hidden:
        yield (
            f"On a GPU {name} would overflow: {overflow.explanation} This backend hides that, as "
            "it computes float16 in a wider type."
        )
    if found.status == "fails" and not found.copy and reference and backend != reference:
        plain = replace(checker.with_sides(backend=reference), cache=Cache())
        if not observe(plain, found.shown[0].pair if found.shown else pair).failure:
            yield (
                f"On {reference.label}, {name} is right, so the fault is that of {backend.label}. "
                f"To reduce it further, give {second.name} alone, with the same --backend."
            )
