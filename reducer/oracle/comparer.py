"""Judges the values of one run: by the plain tolerance, and then by each element's own noise."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from reducer.graph.case import Case
from reducer.oracle.cache import Cache
from reducer.oracle.compare import Difference, compare, same_bits
from reducer.oracle.draws import Draws
from reducer.oracle.noise import EARLY_DRAWS, Measurement, abridged
from reducer.oracle.runs import Run, Values
from reducer.oracle.sides import Sides


@dataclass(frozen=True)
class Comparer:
    sides: Sides
    cache: Cache
    draws: Callable[[Case], Draws]

    def judged(self, case: Case, expected: Values, values: Values, *, filtered: bool) -> Run:
        """`filtered` sets rounding aside. A run with the bits of the first gets its verdict."""
        sides = self.sides

        def judge() -> Run:
            if filtered:
                plain = self.judged(case, expected, values, filtered=False)
                return self._by_noise(case, expected, plain)
            tolerances = sides.tolerances.for_outputs(case)
            shared = (name for name in values if name in expected)
            found = {n: compare(expected[n], values[n], tolerances[n]) for n in shared}
            return Run(0, None, values, {name: each for name, each in found.items() if each})

        how = (sides.tolerances, sides.closely, sides.accept_rounding) if filtered else None
        key = case.digest, id(expected), sides.tolerances.rtol, sides.tolerances.atol, how
        # `expected` is kept too, so that no other object gets its id.
        first, _ = self.cache.recent("judged", 4, key, lambda: (judge(), expected))
        return first if _same_values(first.values, values) else judge()

    def not_soon_explained(self, case: Case, expected: Values, values: Values) -> set[str]:
        """The outputs past the plain tolerance that the first few draws do not account for.

        Empty if one within that tolerance is left too, as only more draws can judge it.
        """
        run = self.judged(case, expected, values, filtered=False)
        gross, doubtful = self._in_question(expected, run)
        if not gross:
            return set()
        measured = self._measured(case, (*gross, *doubtful))
        rules = self.sides.tolerances
        left = measured.differences(expected, run.values, rules, gross, EARLY_DRAWS)
        return set(left) if left.keys() <= gross.keys() else set()

    def _by_noise(self, case: Case, expected: Values, run: Run) -> Run:
        """The run with each element that is in doubt held to its own noise."""
        gross, doubtful = self._in_question(expected, run)
        if not (gross or doubtful):
            return run
        measured, rules = self._measured(case, (*gross, *doubtful)), self.sides.tolerances
        left = measured.differences(expected, run.values, rules, gross)
        wrong, own = {n: each for n, each in run.wrong.items() if n not in gross or n in left}, {}
        for name, difference in left.items():
            if name in doubtful or measured.noise[name].unstable:
                tolerance = measured.noise[name].tolerance(expected[name], run.values[name], rules)
                wrong[name], own[name] = difference, abridged(tolerance, difference)
        return replace(
            run,
            wrong={name: wrong[name] for name in run.values if name in wrong},
            rounding=frozenset(gross).difference(left),
            tolerances=own,
            noisy=bool(own) or any(measured.noise[name].unstable for name in gross),
            subtle=bool(wrong) and wrong.keys().isdisjoint(run.wrong),
        )

    def _in_question(
        self, expected: Values, run: Run
    ) -> tuple[Mapping[str, Difference], list[str]]:
        """The outputs that fail the plain tolerance, and those that may yet fail by their noise."""
        sides = self.sides
        close = (name for name in run.values if name in expected and name not in run.wrong)
        doubtful = [
            name
            for name in (close if sides.closely else ())
            if sides.tolerances.is_in_doubt(expected[name], run.values[name])
        ]
        return {} if sides.accept_rounding else run.wrong, doubtful

    def _measured(self, case: Case, names: tuple[str, ...]) -> Measurement:
        key, rules = (self.sides.recorder, case.digest, names), self.sides.tolerances
        return self.cache.recent(
            "noise", 3, key, lambda: Measurement(self.draws(case), names, rules)
        )


def _same_values(first: Values, second: Values) -> bool:
    return first is second or (
        first.keys() == second.keys() and all(same_bits(first[n], second[n]) for n in first)
    )
