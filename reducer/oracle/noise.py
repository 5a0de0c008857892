"""How far rounding can move each element of an output, and what may therefore differ."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from reducer.graph.store import Array, Value
from reducer.oracle.compare import (
    ANYTHING,
    BLOCK,
    Difference,
    Tolerance,
    apart,
    compare,
    flattened,
    is_inexact,
    median,
    sample,
    typical_size,
    widened,
)
from reducer.oracle.distance import distance, relative_distance, typical
from reducer.oracle.draws import DRAWS, Draws
from reducer.oracle.nudge import FLOAT32_NUDGE
from reducer.oracle.tolerance import FLOAT32, Tolerances

FIRST_DRAWS = 3  # enough to clear most of what the plain tolerance passes
EARLY_DRAWS = 6  # enough to explain most of what is rounding
MOST_DRAWS = 40  # where the reference is seen to move, many values may sit on edges
SLACK = 3.0  # how many times an element's largest movement is still rounding
FINE = 1e-4  # relative noise below this comes from float32 alone
KEPT_ELEMENTS = 64
MANY, COMMON = 1000, 0.99  # no error is worth a mention that one element in a hundred moves by


class Noise:
    """The movement of one output over the draws so far."""

    def __init__(self, center: Value, plain: Tolerance) -> None:
        self._center, self._plain = center, plain
        self._draws = self._reshaped = 0
        self._largest: Array | None = None
        self._second: Array | None = None
        self.unstable = False
        """Whether a draw has moved it past the plain tolerance."""

    def add(self, draw: Value) -> None:
        self._draws += 1
        difference = compare(self._center, draw, self._plain)
        self.unstable |= difference is not None
        if difference and difference.wrong is None:
            self._reshaped += difference.category == "shape"
            return
        center, draw = flattened(self._center, draw)
        if isinstance(center, np.ndarray) and center.dtype.kind not in "OUS":
            moved = distance(center, draw)
            if self._largest is None or self._second is None:
                self._largest, self._second = moved, np.zeros(moved.shape, moved.dtype)
            else:
                self._second = np.maximum(self._second, np.minimum(self._largest, moved))
                self._largest = np.maximum(self._largest, moved)

    def difference(
        self, expected: Value, got: Value, rules: Tolerances, gross: Difference | None
    ) -> Difference | None:
        """What remains once rounding is allowed for. `gross` is what the plain tolerance sees."""
        if (explained := self._explains_many(expected, got, rules)) is not None:
            if explained:
                return None
            if gross and not self.unstable and self._draws < MOST_DRAWS:
                return gross
        difference = compare(expected, got, self.tolerance(expected, got, rules))
        if difference is None or difference.category == "type":
            return difference
        # A value on an edge can change a size, after which no element can be compared.
        if self._reshaped and (difference.category == "shape" or self._reshaped == self._draws):
            return None
        return None if self._are_rare_steps(expected, got, difference, rules) else difference

    def tolerance(self, expected: Value, got: Value, rules: Tolerances) -> Tolerance:
        """The plain one, where no movement could be measured."""
        expected, got = flattened(expected, got)
        if self._largest is None or not self._fits(expected, got):
            return self._plain
        assert isinstance(expected, np.ndarray) and isinstance(got, np.ndarray)
        scale = _scale(self._largest, expected, got)
        return self._allowing(self._largest, expected, *scale, rules)

    def _fits(self, expected: Value, got: Value) -> bool:
        return (
            isinstance(expected, np.ndarray)
            and isinstance(got, np.ndarray)
            and expected.shape == got.shape == np.shape(self._largest)  # type: ignore[arg-type]
            and expected.dtype == got.dtype
        )

    def _explains_many(self, expected: Value, got: Value, rules: Tolerances) -> bool | None:
        """Judges a large output of floats without a tolerance for each element. None for others."""
        moved = self._largest
        if moved is None or moved.size < MANY or rules.are_given or not self._fits(expected, got):
            return None
        assert isinstance(expected, np.ndarray) and isinstance(got, np.ndarray)
        if not is_inexact(expected):
            return None
        is_early_mention = not rules.share and self._draws <= FIRST_DRAWS
        if is_early_mention and _is_common(moved, expected, got, self._plain.rtol):
            return True
        scale = _scale(moved, expected, got)
        return not any(
            compare(a, b, self._allowing(moved.reshape(-1)[at], a, *scale, rules))
            for at, a, b in apart(expected, got, rules.share)
        )

    def _allowing(
        self, moved: Array, expected: Array, size: float, usual: float, rules: Tolerances
    ) -> Tolerance:
        """For these elements of an output. `size` and `usual` are the `_scale` of all of it."""
        moved = widened(moved)
        with np.errstate(over="ignore"):
            # Once a step has spread over most of an output, another step would move the same
            # elements by other amounts, however small its cause.
            has_spread = usual > SLACK * self._plain.rtol * size * is_inexact(expected)
            allowed = SLACK * (moved + usual * has_spread)
            if not is_inexact(expected):
                return Tolerance(0.0, 0.0, np.asarray(allowed))
            if rules.are_given:
                return replace(self._plain, elements=np.asarray(allowed + (self._plain.atol or 0)))
            # A result near zero has the error of the terms that it came from, and its movement
            # tells their size. They are taken to be no larger than the output's usual values.
            terms = np.minimum(moved / FLOAT32_NUDGE, size)
            share = rules.share
            if not share:  # a mention needs no margin beyond that which float32's nudges have
                allowed = np.where(
                    moved < FINE * (np.abs(widened(expected)) + size), moved, allowed
                )
            return Tolerance(
                share, 0.0, np.asarray(allowed + share * terms + rules.floor(expected, size))
            )

    def _are_rare_steps(
        self, expected: Value, got: Value, difference: Difference, rules: Tolerances
    ) -> bool:
        """If some elements stepped in one draw alone, a few others will in the next."""
        expected, got = flattened(expected, got)
        if self._draws < MOST_DRAWS or self._largest is None or not self._fits(expected, got):
            return False
        assert self._second is not None
        assert isinstance(expected, np.ndarray) and isinstance(got, np.ndarray)
        scale, rules = _scale(self._second, expected, got), replace(rules, share=FLOAT32)
        without = self._allowing(self._second, expected, *scale, rules)
        with np.errstate(invalid="ignore"):
            foreseen = without.elements + without.rtol * np.abs(widened(expected))
            steps = self._largest[(self._largest > foreseen) & np.isfinite(self._largest)]
        errors = distance(expected, got)[difference.wrong]
        few = errors.size <= 4 * (1 + steps.size / self._draws)
        return bool(steps.size and few and errors.max() <= SLACK * steps.max())


def _scale(moved: Array, expected: Array, got: Array) -> tuple[float, float]:
    """An output's typical value, and its typical movement."""
    some = sample(moved)
    return typical_size(expected, got), median(some[np.isfinite(some)])


def _is_common(moved: Array, expected: Array, got: Array, plain: float) -> bool:
    """Whether the errors are no larger than movements are, wherever in the output those fall.

    Among many elements, some happen to lie still in every one of the first draws. It says no where
    many move past the `plain` share: such steps would excuse anything.
    """
    size = np.abs(widened(sample(expected)))
    size += typical(size)
    movements, errors = sample(moved) / size, distance(sample(expected), sample(got)) / size
    common = np.quantile(movements, COMMON, method="lower")
    # Nudges are larger than real rounding, so errors that are as large all over are something else.
    if not (common <= plain and SLACK * median(errors) <= median(movements)):
        return False
    if (worst := relative_distance(expected, got)) <= common or moved.size <= BLOCK:
        return bool(worst <= common)
    return bool(worst <= min(movements.max(), plain) and np.quantile(errors, COMMON) <= common)


class Measurement:
    """The noise of some outputs of one case. It draws no more often than a verdict needs."""

    def __init__(self, draws: Draws, names: Sequence[str], rules: Tolerances) -> None:
        recording = draws.recording
        plain = rules.for_outputs(recording.case)
        centers = {name: recording.value(name) if recording.has(name) else None for name in names}
        self.noise = {name: Noise(centers[name], plain[name]) for name in names}
        self._draws, self._drawn = draws, 0

    def differences(
        self,
        expected: Mapping[str, Value],
        got: Mapping[str, Value],
        rules: Tolerances,
        gross: Mapping[str, Difference],
        enough: int = MOST_DRAWS,
    ) -> dict[str, Difference]:
        """Those that rounding does not explain. `gross` has the ones past the plain tolerance.

        With fewer draws for `enough`, what is left may yet be rounding.
        """

        def is_clear(name: str, difference: Difference) -> bool:
            wrong = difference.wrong
            many = wrong is not None and wrong.sum() >= max(4, wrong.size / 100)
            return (name in gross or many) and not self.noise[name].unstable

        left: dict[str, Difference] = {}
        for count in self._counts(is_gross=bool(gross)):
            self._draw_up_to(count)
            found = {
                name: self.noise[name].difference(expected[name], got[name], rules, gross.get(name))
                for name in left or self.noise
            }
            left = {name: difference for name, difference in found.items() if difference}
            clear = count >= DRAWS and all(map(is_clear, left, left.values()))
            if not left or clear or count >= enough:
                break
        return left

    def _counts(self, *, is_gross: bool) -> tuple[int, ...]:
        """Each batch is a compile, which for a small case costs more than the draws it may save."""
        first: tuple[int, ...]
        if self._draws.are_dear:
            first = (FIRST_DRAWS, EARLY_DRAWS) if is_gross else (1, FIRST_DRAWS, EARLY_DRAWS)
        else:
            first = () if is_gross else (FIRST_DRAWS,)
        return *first, DRAWS, MOST_DRAWS

    def _draw_up_to(self, count: int) -> None:
        if count > self._drawn:
            for draw in self._draws(list(self.noise), count - self._drawn, self._drawn):
                for name, noise in self.noise.items():
                    noise.add(draw[name])
            self._drawn = count


def abridged(tolerance: Tolerance, difference: Difference) -> Tolerance:
    """Small enough to store: some elements, the wrong ones first, keep their own allowance.

    All others get the largest.
    """
    if tolerance.elements is None or difference.wrong is None:
        return tolerance
    allowed = np.minimum(tolerance.elements, ANYTHING).reshape(-1)
    first = (np.flatnonzero(each)[:KEPT_ELEMENTS] for each in (difference.wrong, ~difference.wrong))
    kept = np.concatenate(list(first))[:KEPT_ELEMENTS]
    pairs = [(int(at), float(allowed[at])) for at in sorted(kept)]
    return Tolerance(tolerance.rtol, float(allowed.max()), pairs)
