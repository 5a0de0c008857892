"""Pairs a model's tensors with known ones, from its inputs to its outputs, as diff does lines.

Behind a difference, no value matches. So a pair of tensors is guessed to stand for each other, and
the model is run on from there with the known value. If later tensors then match, the guess is
proven, and the search goes on behind it.
"""

from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from reducer.align.guesses import Guess, bypasses, guesses
from reducer.align.likeness import NEGLIGIBLE, is_numeric, relative_error
from reducer.align.matcher import SAME, Known, Match, Matcher, only_rearranges, passes_values_on
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.cut import STATIC_STYLE, cut
from reducer.graph.dataflow import reachable
from reducer.graph.recording import Recording
from reducer.graph.store import Array, Value
from reducer.graph.types import type_of
from reducer.oracle.budget import BudgetSpent
from reducer.oracle.checker import Checker

MOST_PROVEN = 100
MOST_TRIES = 64  # of guesses, for one difference
MOST_RIVALS = 8
CONVINCING = 0.9  # the share of the next tensors that a guess must mend to need no rivals
WIDE = 4  # nodes on each side, from which a place may have a smaller one inside
REACH = 48  # nodes in a guess, and in the run that tries it, where most tensors are known

Evaluate = Callable[[Case], Mapping[str, Value] | None]


@dataclass(frozen=True)
class Alignment:
    known: Known
    recording: Recording
    """The model's. Each matched tensor has its partner's value."""
    matches: Mapping[str, Match]
    own: Mapping[str, Array] = field(repr=False)
    """What the model had computed for each, when it was matched."""
    parted: tuple[str, ...]
    """The tensors that stand for their partners, but have other values."""
    bypassing: Mapping[str, str]
    """Those of them that are read in place of a dropped node's result, each with its operand."""
    tolerance: float
    stopped: str | None = None


def align(
    known: Known,
    recording: Recording,
    ends: Mapping[str, str | None],
    evaluate: Evaluate,
    tolerance: float,
) -> Alignment:
    """`ends` has the outputs to get to, each with its partner where that is known."""
    aligner, stopped = _Aligner(Matcher(known, recording, tolerance), recording, ends), None
    try:
        aligner.run(evaluate)
    except BudgetSpent as spent:
        stopped = str(spent)
    return aligner.finished(stopped)


def charged(checker: Checker) -> Evaluate:
    """Each run counts as a check, so that the user's limits hold."""

    def evaluate(case: Case) -> Mapping[str, Value] | None:
        checker.budget.charge(case.nodes)
        return checker.recorder.evaluate(case)

    return evaluate


def with_values_fed(case: Case, values: Mapping[str, Value]) -> Case:
    """Whatever reads one of these tensors gets the given value, as a new input."""
    model, renames, inputs = case.copy_model(), {}, {}
    taken = walk.tensor_names(model)
    for name, value in values.items():
        renames[name] = walk.fresh_name(f"{name}_given", taken)
        model.graph.input.add(name=renames[name], type=type_of(value))
        inputs[renames[name]] = case.store.put_value(value)
    walk.redirect(model.graph.node, renames)
    for info in model.graph.value_info:  # a given value may have another shape
        if info.type.HasField("tensor_type"):
            info.type.tensor_type.ClearField("shape")
    return case.with_model(model, inputs)


def run_part(
    recording: Recording, nodes: Collection[str], given: Mapping[str, Value], evaluate: Evaluate
) -> Mapping[str, Value] | None:
    """What these nodes compute from the recorded values and the `given` ones."""
    part = cut(recording, nodes, STATIC_STYLE, outputs=())
    read = {name for node in nodes for name in recording.flow.reads[node]}
    fed = {name: given[name] for name in sorted(read.intersection(given))}
    return evaluate(with_values_fed(part, fed)) if part else None


class _Aligner:
    def __init__(
        self, matcher: Matcher, recording: Recording, ends: Mapping[str, str | None]
    ) -> None:
        self._matcher, self._known, self._ends = matcher, matcher.known, ends
        self._values = dict(recording.computed)
        self._now = Recording(recording.case, self._values)  # it follows `_values`
        self._flow = self._now.flow
        self._matches: dict[str, Match] = {}
        self._taken: dict[str, str] = {}
        self._own: dict[str, Array] = {}
        self._parted: list[str] = []
        self._bypassing: dict[str, str] = {}
        self._looked_into: set[str] = set()
        sparseness = len(self._flow.operations) // max(1, len(self._known.values))
        self._reach = max(REACH, 4 * sparseness)
        for name in filter(self._known.values.__contains__, recording.case.inputs):
            if self._known.recording:
                self._matches[name], self._taken[name] = Match(name), name

    def run(self, evaluate: Evaluate) -> None:
        self._adopt(self._matching(self._flow.operations, self._values))
        while self._settle(evaluate) and len(self._parted) < MOST_PROVEN:
            if not (proven := self._next_difference(evaluate) or self._faded_difference(evaluate)):
                return
            if proven.tensor in self._matches:
                self._bypassing[proven.tensor] = self._matches[proven.tensor].partner
            self._forget_behind(proven.tensor)
            self._adopt({proven.tensor: proven.match})
            self._parted.append(proven.tensor)

    def _settle(self, evaluate: Evaluate) -> bool:
        """Matches what it can once the matched tensors have their partners' values.

        That keeps small errors from adding up. False if the nodes cannot be run so.
        """
        flow, matches = self._flow, self._matches
        needed = flow.in_order(flow.cone(self._ends, self._now.constants.__contains__))
        while nodes := [name for name in needed if not matches.keys() >= {*flow.writes[name]}]:
            if (values := self._run(nodes, {}, evaluate)) is None:
                return False
            self._values |= {name: each for name, each in values.items() if name not in matches}
            if not (found := self._matching(nodes, self._values)):
                break
            self._adopt(found)
        return True

    def finished(self, stopped: str | None) -> Alignment:
        for name, partner in self._ends.items():
            if partner and name not in self._own:
                self._adopt({name: Match(partner)})
                self._parted.append(name)
        parted = tuple(self._parted)
        found = self._matches, self._own, parted, self._bypassing
        return Alignment(self._known, self._now, *found, self._matcher.tolerance, stopped)

    def _left(self) -> dict[str, str | None]:
        return {name: each for name, each in self._ends.items() if name not in self._matches}

    def _rest(self, ends: Iterable[str]) -> list[str]:
        """The nodes between the matched tensors and these."""
        constants = self._now.constants
        behind = self._flow.cone(ends, lambda name: name in self._matches or name in constants)
        return self._flow.in_order(behind)

    def _run(
        self, nodes: Collection[str], given: Mapping[str, Value], evaluate: Evaluate
    ) -> Mapping[str, Value] | None:
        made = (name for node in nodes for name in self._flow.writes[node])
        held = {name: self._values[name] for name in made if name in self._matches}
        return run_part(self._now, nodes, held | dict(given), evaluate)

    def _matching(
        self,
        nodes: Iterable[str],
        values: Mapping[str, Value],
        assumed: Mapping[str, Match] | None = None,
    ) -> dict[str, Match]:
        found, holders = dict(assumed or {}), dict[str, list[str]]()
        matches = ChainMap(found, self._matches)
        taken = ChainMap({each.partner: name for name, each in found.items()}, self._taken)
        for name in (name for node in nodes for name in self._flow.writes[node]):
            if name in matches or name in self._now.constants or not is_numeric(values.get(name)):
                continue
            value = np.asarray(values[name])
            if partner := self._ends.get(name):
                error = relative_error(self._known.values[partner], value)
                match = Match(partner, error=error) if error <= self._matcher.tolerance else None
            else:
                match = self._matcher.find(name, value, matches, taken)
            if match is None:
                continue
            if not passes_values_on(self._flow.nodes[self._flow.producer[name]]):
                for rival in holders.pop(match.partner, ()):  # it only came close to the partner
                    if rival not in self._ends and found[rival].error > max(
                        match.error, NEGLIGIBLE
                    ):
                        del found[rival]
            found[name], taken[match.partner] = match, name
            holders.setdefault(match.partner, []).append(name)
        return found

    def _adopt(self, found: Mapping[str, Match]) -> None:
        for name, match in found.items():
            self._own[name] = np.asarray(self._now.value(name))
            self._values[name] = self._partners_value(name, match)
            self._matches[name], self._taken[match.partner] = match, name

    def _forget_behind(self, tensor: str) -> None:
        """What matched although it was computed from a wrong value may have done so by chance."""
        flow = self._flow
        for node in reachable(flow.digraph, flow.consumers.get(tensor, ())):
            for name in {*flow.writes[node]}.intersection(self._own).difference(self._parted):
                del self._matches[name]
                self._values[name] = self._own.pop(name)
        self._taken = {match.partner: name for name, match in self._matches.items()}

    def _partners_value(self, name: str, match: Match) -> Array:
        own = np.asarray(self._now.value(name))
        return match.layout.applied(self._known.values[match.partner], own.dtype)

    def _next_difference(self, evaluate: Evaluate) -> Guess | None:
        """The first on the way to the ends that do not match yet."""
        if not (rest := self._rest(left := self._left())):
            return None
        best, most = self._best_guess(rest, left, evaluate)
        for guess in bypasses(self._known, self._flow, rest, self._matches):
            if guess.tensor not in self._parted and guess.match.partner not in self._taken:
                with self._forgetting_behind(guess.tensor):
                    mended = self._mended_by(guess, self._rest(self._left()), evaluate)
                if mended > max(0.5, CONVINCING * most):
                    return guess
        return best

    def _faded_difference(self, evaluate: Evaluate) -> Guess | None:
        """In a copy, a large error can fade until a tensor far behind it matches again."""
        source, tolerance = self._known.recording, self._matcher.tolerance
        if source is None or tolerance <= SAME:
            return None
        for name, match in list(self._matches.items()):
            if name in self._looked_into or match.error <= tolerance / 10:
                continue
            self._looked_into.add(name)
            rest = self._rest([name])
            theirs = source.flow.cone(
                [match.partner], lambda each: each in self._taken or each in source.constants
            )
            if min(len(rest), len(theirs)) >= WIDE:
                best, _ = self._best_guess(rest, {name: match.partner}, evaluate)
                if best:
                    return best
        return None

    @contextmanager
    def _forgetting_behind(self, tensor: str) -> Iterator[None]:
        saved = self._matches.copy(), self._taken, self._own.copy(), self._values.copy()
        self._forget_behind(tensor)
        try:
            yield
        finally:
            self._matches, self._taken, self._own, values = saved
            self._values.update(values)

    def _best_guess(
        self, rest: list[str], left: Mapping[str, str | None], evaluate: Evaluate
    ) -> tuple[Guess | None, float]:
        """The smallest guess that holds, and how much it mends.

        One that mends only the next few nodes may be a harmless rescaling beside the difference,
        or hold by chance, so a few others get their chance against it.
        """
        best, most, rivals, tries = None, 0.0, 0, 0
        for guess in guesses(self._matcher, self._now, rest, left, self._taken, self._reach):
            is_inside = best is not None and guess.is_inside(best)
            if best and not is_inside:
                if most >= CONVINCING or rivals == MOST_RIVALS or best.is_inside(guess):
                    continue
                rivals += 1
            if left.get(guess.tensor) == guess.match.partner:
                mended = 1.0
            elif (tries := tries + 1) <= MOST_TRIES:
                mended = self._mended_by(guess, rest, evaluate)
            else:
                continue
            if mended > (most / 2 if is_inside else most):
                best, most = guess, mended
        return best, most

    def _mended_by(self, guess: Guess, rest: list[str], evaluate: Evaluate) -> float:
        """The share of the next tensors that match once this one has its partner's value."""
        flow, tensor = self._flow, guess.tensor
        following = reachable(flow.digraph, flow.consumers.get(tensor, ())).intersection(rest)
        nodes = flow.in_order(following)[: self._reach]
        given = {tensor: self._partners_value(tensor, guess.match)}
        if not (values := nodes and self._run(nodes, given, evaluate)):
            return 0.0

        def is_telling(name: str) -> bool:
            moves = only_rearranges(flow.nodes[flow.producer[name]]) and name not in self._ends
            if moves or not is_numeric(value := values.get(name)):
                return False
            return not np.array_equal(np.asarray(value), np.asarray(self._values[name]))

        telling = [name for node in nodes for name in flow.writes[node] if is_telling(name)]
        found = self._matching(nodes, values, {tensor: guess.match})
        later = self._known.later_than(guess.match.partner).difference(self._taken)
        mended = sum(name in found and found[name].partner in later for name in telling)
        return mended / len(telling) if mended and self._known.recording else float(bool(mended))
