"""Finds where a model stops giving the activations that the user saved, whatever their names."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from reducer.align.alignment import Alignment, align, charged
from reducer.align.differences import MATCHING, MOST_DIFFERENCES, VISIBLE
from reducer.align.likeness import is_numeric, relative_error
from reducer.align.matcher import SAME, Known
from reducer.align.measuring import own_values
from reducer.align.pair import case_of
from reducer.align.place import Place, finite
from reducer.align.regions import Region, region_behind
from reducer.graph.case import Case
from reducer.graph.float16 import has_halves
from reducer.graph.store import Array
from reducer.oracle.checker import Checker
from reducer.oracle.failure import Failure
from reducer.oracle.runs import Values

TF32 = 3e-3  # the largest error between partners, if the values were saved on a GPU


@dataclass(frozen=True)
class Stretch:
    """The nodes between activations that match and one that does not."""

    place: Place
    case: Case
    """Those nodes alone, fed the saved values."""
    expected: Values = field(repr=False)
    failure: Failure | None
    """None if they are wrong by no more than the tolerance."""


def align_saved(
    checker: Checker, case: Case, outputs: Values, activations: Mapping[str, Array], *, narrow: bool
) -> Alignment:
    """`outputs` has those that were saved under the model's names. `narrow` is for 16 bits."""
    ends = {name: np.asarray(value) for name, value in outputs.items() if is_numeric(value)}
    # A module and its last child give one value. The first name stands for both.
    distinct = {
        _content(value): name for name, value in reversed([*ends.items(), *activations.items()])
    }
    kept = {*distinct.values()}
    known = Known({name: value for name, value in activations.items() if name in kept} | ends)
    partners = {name: name if name in ends else None for name in outputs or case.output_names}
    recording, evaluate = checker.recorder.record(case), charged(checker)
    if narrow or has_halves(case):
        return align(known, recording, partners, evaluate, MATCHING["float16"])
    exact = align(known, recording, partners, evaluate, SAME)
    if 2 * len(matching_values(exact)) >= len(known.values):
        return exact
    loose = align(known, recording, partners, evaluate, TF32)
    return max(exact, loose, key=lambda each: len(matching_values(each)))


def matching_values(alignment: Alignment) -> set[str]:
    return {each.partner for n, each in alignment.matches.items() if n not in alignment.parted}


def unmatched_tail(alignment: Alignment) -> list[str]:
    """The saved values that come after the last one that stands for a tensor of the model."""
    taken, names = {each.partner for each in alignment.matches.values()}, [*alignment.known.values]
    return names[max((at + 1 for at, name in enumerate(names) if name in taken), default=0) :]


def saved_outputs(alignment: Alignment) -> dict[str, str]:
    """For each output, the saved value that matches it, or else a last one of its shape."""
    values, tail, found = alignment.known.values, unmatched_tail(alignment), {}
    for name in reversed(alignment.recording.case.output_names):
        match, value = alignment.matches.get(name), alignment.recording.value(name)
        shape = value.shape if isinstance(value, np.ndarray) else None
        if match and not match.layout.rearranges:
            found[name] = match.partner
        elif not match and (fitting := [each for each in tail if values[each].shape == shape]):
            found[name] = fitting[-1]
            tail.remove(fitting[-1])
    return found


def wrong_stretches(checker: Checker, alignment: Alignment) -> list[Stretch]:
    """In the model's order. Where none is wrong enough alone, it is the one that is most."""
    recording, errors = alignment.recording, {}
    for name, own in own_values(checker, alignment).items():
        errors[name] = relative_error(np.asarray(recording.value(name)), own)
    worst = sorted((n for n in errors if errors[n] > VISIBLE), key=lambda name: -errors[name])
    clear = [name for name in worst if errors[name] > alignment.tolerance] or worst[:1]
    found = [_stretch(checker, alignment, name, errors[name]) for name in clear[:MOST_DIFFERENCES]]
    stretches = [each for each in found if each and each.failure] or [*filter(None, found[:1])]
    return sorted(stretches, key=lambda each: each.place.position)


def _content(value: Array) -> tuple[object, ...]:
    return value.shape, value.dtype, hash(value.tobytes())


def _stretch(checker: Checker, alignment: Alignment, tensor: str, error: float) -> Stretch | None:
    region = region_behind(alignment, tensor)
    if not region.nodes or (case := case_of(region, alignment)) is None:
        return None
    matches, expected = alignment.matches, {tensor: alignment.recording.value(tensor)}
    failure = checker.check(case, expected=expected).failure
    place = Place(
        node=_first_node(region, alignment),
        position=alignment.recording.flow.position[region.nodes[-1]],
        after=region.nodes,
        operators_after=tuple(region.operators),
        inputs=tuple(matches[name].partner if name in matches else name for name in region.inputs),
        result=matches[tensor].partner,
        error=finite(error),
        differs=True,
        modules=region.modules,
        source_lines=region.source_lines,
    )
    return Stretch(place, case, expected, failure if failure and failure.wrong else None)


def _first_node(region: Region, alignment: Alignment) -> str:
    """The first to read an activation. Those before it compute such things as a mask."""
    reads = alignment.recording.flow.reads
    readers = (
        name for name in region.nodes if not alignment.matches.keys().isdisjoint(reads[name])
    )
    return next(readers, region.nodes[0])
