"""Finds the sizes that must shrink together.

Two guesses need no knowledge of any operator: all equal sizes are tied, and so are their
multiples. The finer way is repair: change one size, see at which node the shapes first stop
fitting, and change the sizes that reach that node until they fit again.
"""

import heapq
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import chain, count

import networkx as nx

from reducer.graph.dataflow import Dataflow
from reducer.graph.sizes import Outcome, Plan, Sizes, Slot

PATIENCE = 40
"""Plans that a repair may try without getting past another node."""
WORK = 4000
"""Nodes that one repair may infer in all. On a large case, little but the guesses is left."""
_NEARBY = 24  # the slots nearest to a fault are the ones worth changing


class Ties:
    def __init__(self, sizes: Sizes, flow: Dataflow) -> None:
        self.sizes, self.flow = sizes, flow
        self._outcome = lru_cache(512)(lambda changes: sizes.outcome(dict(changes)))
        self._slots_of: dict[str | tuple[str], list[Slot]] = {}
        for slot in sizes.slots:
            owner = slot.owner
            key = sizes.sources[owner].name if isinstance(owner, int) else (owner[0],)
            self._slots_of.setdefault(key, []).append(slot)

    def outcome(self, plan: Plan) -> Outcome:
        return self._outcome(frozenset(plan.items()))

    @cached_property
    def leaders(self) -> set[Slot]:
        """One slot of each set of equal sizes that can only shrink together."""
        leaders: set[Slot] = set()
        followers: set[Slot] = set()
        for slot, size in self.sizes.slots.items():
            if size > 1 and slot not in followers:
                leaders.add(slot)
                half = (size + 1) // 2  # not 1 if it can be helped: that broadcasts, hiding ties
                plan = self.repair({slot: half}, {}) or {}
                followers.update(each for each in plan if self.sizes.slots[each] == size)
        return leaders

    def guesses(self, old: int, new: int, base: Plan) -> Iterator[Plan]:
        """Plans that fit, and add to `base` a change of every size `old` to `new`."""
        current = {**self.sizes.slots, **base}
        equal = {slot: new for slot, size in current.items() if size == old}
        multiples = {slot: size // old * new for slot, size in current.items() if size % old == 0}
        for change in (equal, multiples) if multiples != equal else (equal,):
            if change and not self.outcome(plan := {**base, **change}).faults:
                yield plan

    def repair(self, change: Plan, base: Plan) -> Plan | None:
        """`base` with `change`, and with what else must shrink for the shapes to fit."""
        start = self.outcome(base)
        current = {**self.sizes.slots, **base}
        steps = {(current[slot], size) for slot, size in change.items()}
        order, seen = count(), set()
        queue: list[tuple[tuple[int, int], int, Plan]] = []
        moves: Iterator[Plan] = iter([change])
        furthest, patience = -1, PATIENCE
        for _ in range(WORK // max(1, len(self.flow.operations))):
            while (move := next(moves, None)) is None or frozenset(move.items()) in seen:
                if move is None and not queue:
                    return None
                if move is None:
                    best = heapq.heappop(queue)[2]
                    moves = self._moves(best, self.outcome({**base, **best}), start, current, steps)
            seen.add(frozenset(move.items()))
            move = self._with_namesakes(move)
            faults = self.outcome({**base, **move}).faults
            if not faults:
                return {**base, **move}
            node, badness = next(iter(faults.items()))
            position = self.flow.position[node]
            heapq.heappush(queue, ((-position, badness), next(order), move))
            if position > furthest:
                furthest, patience, moves = position, PATIENCE, iter(())
            elif (patience := patience - 1) == 0:
                return None
        return None

    def _moves(
        self,
        plan: Plan,
        now: Outcome,
        start: Outcome,
        current: Mapping[Slot, int],
        steps: set[tuple[int, int]],
    ) -> Iterator[Plan]:
        """`plan` with more changes near its first fault, like those that have reached it."""
        node = next(iter(now.faults))
        arrived = {
            (old, new)
            for name in self.flow.reads[node]
            for old, new in zip(start.shapes.get(name, ()), now.shapes.get(name, ()), strict=False)
            if 0 < new < old
        }
        slots = [slot for slot in self._slots_near(node) if slot not in plan]
        for follow in (_equally, _in_proportion, _by_difference):
            for old, new in sorted(arrived) + sorted(steps - arrived):
                changes = {
                    slot: size
                    for slot in slots
                    if (size := follow(current[slot], old, new)) is not None
                    and size >= (slot.kind == "axis")
                }
                for slot, size in changes.items():
                    yield {**plan, slot: size}
                if len(changes) > 1:
                    yield {**plan, **changes}

    def _slots_near(self, node: str) -> list[Slot]:
        """The slots of a node and its operands, then those ever further upstream."""
        found: list[Slot] = []
        for name in chain.from_iterable(nx.bfs_layers(self.flow.upstream, node)):
            found += self._slots_of.get((name,), ())
            for tensor in self.flow.reads[name]:
                found += self._slots_of.get(tensor, ())
            if len(found) >= _NEARBY:
                break
        return list(dict.fromkeys(found))

    def _with_namesakes(self, plan: Plan) -> Plan:
        """Axes with one symbolic name have one size."""
        symbols = self.sizes.symbols
        named = {symbols[slot]: size for slot, size in plan.items() if slot in symbols}
        return {**plan, **{slot: named[name] for slot, name in symbols.items() if name in named}}


def _equally(size: int, old: int, new: int) -> int | None:
    return new if size == old else None


def _in_proportion(size: int, old: int, new: int) -> int | None:
    return size * new // old if size * new % old == 0 else None


def _by_difference(size: int, old: int, new: int) -> int | None:
    return size - (old - new)
