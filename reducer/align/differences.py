"""Compares two models on one set of inputs, and finds the places that make them differ."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from reducer.align.alignment import Alignment, align, charged
from reducer.align.changes import Change, changes_in
from reducer.align.effects import output_error
from reducer.align.matcher import LEEWAY, SAME, Known
from reducer.align.measuring import Measured, measure_places
from reducer.align.pair import Pair, case_of, pair_of
from reducer.align.place import Place, finite
from reducer.align.regions import Region, RegionFinder, Regions
from reducer.graph.arithmetic import MULTIPLYING, is_quantized
from reducer.graph.float16 import has_halves
from reducer.oracle.cache import Cache
from reducer.oracle.checker import Checker
from reducer.oracle.failure import Failure, Observation
from reducer.oracle.loss import eight_bit_loss, gains_quantization
from reducer.oracle.overflow import Overflow, find_overflow
from reducer.oracle.runs import Values

MATCHING = {"float16": 2e-2, "quantized": 0.15}
"""The largest `relative_error` between partners, in a copy of each kind."""
QUANTIZATION_ERROR = 0.25  # 8 bits cost a place about 1%, and 4 bits about 10%
QUANTIZATION_LEEWAY = 3  # times the error that rounding to 8 bits was measured to cause
FLOAT16_ERROR = 2e-3  # a place seldom has more, and is then asked for its own noise
TOO_FAR = 0.25  # with such an error in its outputs, a copy is of no use however that came about
PLAIN_ERROR = 3e-3  # more than an approximated Gelu or TF32 costs
HALF_SHARE = 3e-2  # the plain tolerance of float16
MATERIAL = 0.1  # of the outputs' error
VISIBLE = 1e-5  # above what float32 itself loses
MOST_DIFFERENCES = 50
MOST_CLEARED = 12  # places in a row that turn out to be rounding, after which the rest are too


@dataclass(frozen=True)
class Shown:
    """A pair whose second model fails to give the outputs of the first."""

    pair: Pair
    failure: Failure
    expected: Values = field(repr=False)


@dataclass(frozen=True)
class Differences:
    status: str
    """"fails", "agrees" or "rounding"."""
    seen: Observation
    """Of the whole models."""
    copy: str = ""
    """"float16" or "quantized", if the second model gives up precision on purpose."""
    error: float = 0.0
    places: tuple[Place, ...] = ()
    shown: tuple[Shown, ...] = ()
    """One for each place that differs, in the same order."""
    adds_up: bool = False
    """The copy is too far off, though no place has more error than its precision explains."""
    overflow: Overflow | None = None
    stopped: str | None = None


def kind_of_copy(pair: Pair) -> str:
    if gains_quantization(pair.before.model, pair.after.model):
        return "quantized"
    return "float16" if has_halves(pair.after) and not has_halves(pair.before) else ""


def observe(checker: Checker, pair: Pair) -> Observation:
    """The first model runs on the reference, and the second on the backend."""
    if not (expected := checker.expected(pair.before)):
        return Observation(obstacle="the reference cannot run it")
    if has_halves(pair.before) and not has_halves(pair.after):  # noise is measured on the second
        checker = checker.with_sides(tolerances=replace(checker.sides.tolerances, share=HALF_SHARE))
    return checker.check(pair.after, expected=expected)


def find_differences(
    checker: Checker,
    pair: Pair,
    limits: tuple[int | None, float | None] = (None, None),
    announce: Callable[[], None] = lambda: None,
) -> Differences:
    """Outputs that are within the tolerance may still hide a place that is plainly wrong.

    `limits` has the most checks and the deadline, for the matching, which `announce` precedes.
    """
    copy, sides = kind_of_copy(pair), checker.sides
    seen = Observation() if copy else observe(checker, pair)
    is_strict = bool(seen.failure)
    if copy or (seen.rounding and not seen.failure):  # the places will tell what is only rounding
        seen = observe(_counting_rounding(checker), pair)
    status, failure = "fails" if seen.failure else "agrees", seen.failure
    if failure and failure.fault:
        return Differences(status, seen, copy)
    got = next(checker.runs(pair.after)).values
    found = Differences(status, seen, copy, output_error(checker.expected(pair.before), got))
    if not (failure or copy or (found.error > SAME and not sides.tolerances.are_given)):
        return found
    announce()
    outputs = failure.outputs if failure and not copy else pair.before.output_names
    overflow = find_overflow(checker, pair.after, outputs) if copy else None
    with checker.budget.limited(*limits):
        alignment = _aligned(checker, pair, outputs, copy)
    if copy:
        wrong = failure.wrong if failure else ()
        is_far = found.error > TOO_FAR or any(e.category != "values" for e in wrong)
        is_strict = is_far or sides.accept_rounding or sides.tolerances.are_given
    if alignment:
        judge = _Judge(checker, alignment, copy, found.error)
        found = _with_places(found, judge, outputs, is_strict=is_strict)
    if failure and not (found.shown or is_strict):
        status = "rounding"
    elif found.shown:
        status = "fails"
    overflows = overflow and not overflow.hidden
    return replace(found, status="fails" if overflows else status, overflow=overflow)


def _counting_rounding(checker: Checker) -> Checker:
    """A cache does not know by which rules it judged."""
    return replace(checker.with_sides(accept_rounding=True), cache=Cache())


def _with_places(
    found: Differences, judge: "_Judge", outputs: Sequence[str], *, is_strict: bool
) -> Differences:
    """With `is_strict`, the outputs are wrong whatever the places say."""
    measured = measure_places(judge.checker, judge.alignment, outputs)
    failing = judge.beyond_rounding(measured, SAME if found.seen.failure else PLAIN_ERROR)
    shown = dict(islice(failing, MOST_DIFFERENCES))
    if adds_up := bool(found.seen.failure and is_strict and not shown):
        shown = dict(islice(judge.at_all(measured), 1))
    return replace(
        found,
        places=_described(measured, shown, judge.alignment) if shown or found.copy else (),
        shown=tuple(each for _, each in shown.values()),
        adds_up=adds_up and bool(found.copy),
        stopped=judge.alignment.stopped,
    )


def _aligned(checker: Checker, pair: Pair, outputs: Sequence[str], copy: str) -> Alignment | None:
    before, after = map(checker.recorder.record, (pair.before, pair.after))
    if before.made_up or after.made_up:
        return None
    known = Known.of(before)
    ends = {name: name if name in known.values else None for name in outputs}
    narrow = has_halves(pair.before) or has_halves(pair.after)
    tolerance = MATCHING.get(copy, MATCHING["float16"] if narrow else SAME)
    return align(known, after, ends, charged(checker), tolerance)


_Found = tuple[int, tuple[Regions, Shown]]


@dataclass(frozen=True)
class _Judge:
    """Runs a place as a pair of its own. Each method gives the positions of those that fail."""

    checker: Checker
    alignment: Alignment
    copy: str
    error: float

    def beyond_rounding(self, places: Sequence[Measured], least_error: float) -> Iterator[_Found]:
        least = min(MATERIAL * self.error, HALF_SHARE) if self.copy else VISIBLE
        cleared = 0
        for at, place in enumerate(places):
            quantizes = self._quantizes(place.regions.after)
            usual = QUANTIZATION_ERROR if quantizes else FLOAT16_ERROR if self.copy else 0.0
            matters = place.effect is None or place.effect >= least
            if matters and place.error > max(usual, least_error, self._doubt(place)):
                checker = _counting_rounding(self.checker) if quantizes else self.checker
                is_meant = quantizes and place.error < self._quantization_error(place)
                shown = [] if is_meant else list(self._shown(checker, at, place))
                yield from shown
                if shown and self.copy:  # or a large difference would hide a small one
                    rest = math.hypot(*(each.effect or 0.0 for each in places[at + 1 :]))
                    least = min(least, MATERIAL * rest)
                if (cleared := 0 if shown else cleared + 1) == MOST_CLEARED:
                    return

    def at_all(self, places: Sequence[Measured]) -> Iterator[_Found]:
        """Where the outputs differ, the place with the most effect is not let off."""
        tolerances = self.checker.sides.tolerances
        strict = self.checker.with_sides(
            tolerances=replace(tolerances, share=0.0), accept_rounding=bool(self.copy)
        )
        for at, place in enumerate(places[:MOST_DIFFERENCES]):
            if self.copy or (place.effect or 0.0) >= MATERIAL * self.error:
                yield from self._shown(replace(strict, cache=Cache()), at, place)

    def _doubt(self, place: Measured) -> float:
        """An operand that was matched so loosely may be taken for its neighbour, a bias away."""
        matches = self.alignment.matches
        errors = (matches[name].error for name in place.regions.partners)
        return LEEWAY * max(errors, default=0.0) if self.copy else 0.0

    def _quantization_error(self, place: Measured) -> float:
        """The most that 8 bits explain. That is much where a few values are far above the rest."""
        if (case := case_of(place.regions.before)) is None:
            return 0.0
        draws, right = self.checker.draws(case), self.checker.expected(case)
        drawn = replace(draws, loss=eight_bit_loss(draws.recording))(case.output_names, 3)
        return QUANTIZATION_LEEWAY * max((output_error(right, each) for each in drawn), default=0.0)

    def _quantizes(self, region: Region) -> bool:
        """Its weights count, which may be dequantized outside of it, and so do integer results."""
        recording, matches = region.recording, self.alignment.matches
        if any(matches[n].layout.quantization for n in {*region.inputs, region.end} & {*matches}):
            return self.copy == "quantized"
        flow = recording.flow
        read = (name for node in region.nodes for name in flow.reads[node])
        nodes = {*region.nodes, *flow.cone(filter(recording.constants.__contains__, read))}
        return self.copy == "quantized" and any(is_quantized(flow.nodes[name]) for name in nodes)

    def _shown(self, checker: Checker, at: int, place: Measured) -> Iterator[_Found]:
        regions = RegionFinder(self.alignment).with_common_inputs(place.regions)
        if pair := pair_of(regions, self.alignment):
            failure = observe(checker, pair).failure
            if failure and failure.wrong:
                yield at, (regions, Shown(pair, failure, checker.expected(pair.before)))


def _described(
    measured: Sequence[Measured], shown: Mapping[int, tuple[Regions, Shown]], alignment: Alignment
) -> tuple[Place, ...]:
    effects = np.array([each.effect or 0.0 for each in measured])
    weights = np.isinf(effects) * 1.0 if np.isinf(effects).any() else effects**2
    places = []
    for at, each in enumerate(measured):
        regions = shown[at][0] if at in shown else each.regions
        before, after, flow = regions.before, regions.after, regions.before.recording.flow
        changes = changes_in(regions, alignment.matches) if at in shown else []
        places.append(
            Place(
                node=_first_node(regions, changes),
                position=flow.position.get(flow.producer.get(before.end, ""), 0),
                before=before.nodes,
                after=after.nodes,
                operators_before=tuple(before.operators),
                operators_after=tuple(after.operators),
                inputs=tuple(before.inputs),
                result=before.end,
                error=finite(each.error),
                effect=finite(each.effect),
                share=None if each.effect is None else float(weights[at] / (weights.sum() or 1)),
                differs=at in shown,
                changes=tuple(change.text for change in changes),
                modules=before.modules,
                source_lines=before.source_lines,
            )
        )
    return tuple(places)


def _first_node(regions: Regions, changes: list[Change]) -> str:
    """What has changed. Otherwise the first model's nodes say more than a converter's do."""
    before, after = regions.before, regions.after
    named = zip(before.nodes, before.operators, strict=True)
    products = [name for name, operator in named if operator in MULTIPLYING]
    changed = [each.node for each in changes if each.node]
    return next(iter((*changed, *products, *before.nodes, *after.nodes)), before.end)
