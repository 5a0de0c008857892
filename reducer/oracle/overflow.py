"""Finds the node at which a float16 model outgrows its own type, where that changes its outputs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from reducer.graph import walk
from reducer.graph.arithmetic import is_exact
from reducer.graph.case import Case
from reducer.graph.cut import cut, expose
from reducer.graph.float16 import LARGEST, SMALLEST, has_halves, widened, without_functions
from reducer.graph.int8 import with_unsigned_products
from reducer.graph.recording import Recording
from reducer.graph.store import Value, arrays_in
from reducer.oracle.bisection import shortest_start
from reducer.oracle.checker import Checker
from reducer.oracle.compare import Difference, compare, flattened
from reducer.oracle.compare import widened as in_float64
from reducer.oracle.distance import distance, typical
from reducer.oracle.runs import Values
from reducer.workers.runner import Outputs

KIND = "overflow"
CLOSE = 0.1  # as a share of an element's size, or of the worst change that the overflow makes


@dataclass(frozen=True)
class Overflow:
    node: str
    operator: str
    value: float | None
    """The farthest out that it should give. Inside a body, values are not recorded."""
    effects: Mapping[str, str]
    """How it changes each output that it changes."""
    hidden: bool
    """The backend computes with a wider range, and its outputs are as if nothing overflowed."""
    alone: Case = field(repr=False)
    """The node, or the one whose body holds it, with the values that it gets."""
    under: bool = False
    """It is the small end of float16 that is passed."""

    @property
    def explanation(self) -> str:
        return (
            f"{self}. The model is at fault, not the backend: keep that node and those that read "
            "its result in float32, or scale its values down."
        )

    def __str__(self) -> str:
        value = "a value beyond that" if self.value is None else f"{self.value:.6g}"
        end = f"loses its digits below {SMALLEST:.1g}" if self.under else f"ends at {LARGEST:.0f}"
        if self.value is None:
            return f"float16 {end}, and {self.node} ({self.operator}) computes {value}"
        return f"{self.node} ({self.operator}) computes {value}, and float16 {end}"


def find_overflow(
    checker: Checker, case: Case, outputs: Sequence[str], *, under: bool = False
) -> Overflow | None:
    """An overflow that changes no output, as in an attention mask, is none."""
    recorder = checker.sides.recorder
    if not (recorder and recorder.emulation and has_halves(case)):
        return None
    recording = checker.recorder.record(without_functions(case))
    holders, run = _suspects(recording, under), partial(_run, checker, under)
    limitless = run(recording.case, ()) if holders else {}
    tolerances = checker.sides.tolerances.for_outputs(case)

    def effects_of(values: Values) -> dict[str, Difference]:
        judged = (name for name in outputs if name in values)
        found = {name: compare(limitless[name], values[name], tolerances[name]) for name in judged}
        return {name: each for name, each in found.items() if each}

    limited = run(recording.case, holders) if limitless else {}
    if not (effects := effects_of(limited)):
        return None
    *harmless, name = shortest_start(
        list(holders), lambda some: bool(effects_of(run(recording.case, some)))
    )
    written = recording.flow.writes.get(name, ())
    values = run(expose(recording, written), harmless) if written else {}
    sizes = [
        each[np.isfinite(each) & (each != 0)] for t in written for each in arrays_in(values.get(t))
    ]
    numbers = np.concatenate([np.empty(0), *sizes])
    got = next(checker.runs(case)).values
    node = next(each for each in walk.all_nodes(recording.case.model) if each.name == name)
    return Overflow(
        name,
        node.op_type,
        float(numbers[np.abs(numbers).argsort()[0 if under else -1]]) if numbers.size else None,
        {output: each.summary for output, each in effects.items()},
        all(_hides(limitless[o], limited[o], got.get(o), each) for o, each in effects.items()),
        cut(recording, [holders[name]]) or recording.case,
        under,
    )


def _suspects(recording: Recording, under: bool) -> dict[str, str]:
    """The nodes that may overflow, in order, each with the top-level node that is or holds it."""
    found: dict[str, str] = {}
    for name, node in recording.flow.nodes.items():
        results = (a for t in walk.writes(node) for a in arrays_in(recording.computed.get(t)))
        halves = (np.abs(each) for each in results if each.dtype == np.float16)
        if walk.bodies(node) or any((a < SMALLEST if under else a == np.inf).any() for a in halves):
            found |= {each.name: name for each in walk.nested_nodes([node]) if not is_exact(each)}
    return found


def _run(checker: Checker, under: bool, case: Case, held: Collection[str]) -> Values:
    """The outputs in float32, where only these nodes are held to that end of float16's range."""
    assert checker.sides.recorder is not None
    names = frozenset(held)
    wide = widened(
        with_unsigned_products(case), lambda n: (n in names, True) if under else (True, n in names)
    )
    outcome = wide and checker.run(replace(checker.sides.recorder, emulation=None), wide.case)
    return outcome.runs[0] if isinstance(outcome, Outputs) else {}


def _hides(limitless: Value, limited: Value, got: Value, effect: Difference) -> bool:
    """Whether the backend is close to `limitless` wherever the overflow has much effect."""
    limited, got = flattened(limitless, limited)[1], flattened(limitless, got)[1]
    limitless = flattened(limitless, limitless)[0]
    if not (isinstance(limitless, np.ndarray) and isinstance(got, np.ndarray)):
        return False
    if limitless.shape != got.shape or effect.wrong is None or got.dtype.kind in "OUS":
        return np.array_equal(limitless, got)
    change, error = distance(limitless, limited), distance(limitless, got)
    size = np.nan_to_num(np.abs(in_float64(limitless)), posinf=0.0)
    worst = change[effect.wrong & np.isfinite(change)].max(initial=0.0)
    close = error <= np.minimum(change / 2, CLOSE * (size + typical(size)))
    return bool(close[effect.wrong & (change >= CLOSE * worst)].all())
