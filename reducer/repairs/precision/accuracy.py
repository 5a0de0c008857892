"""How far a converted model's outputs are from the original's, in multiples of the tolerance."""

import math
import zlib
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import ModelProto, helper

from reducer.errors import InputError
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.float16 import has_halves, widened
from reducer.graph.recording import RANDOM_OPERATORS
from reducer.graph.store import Array, Value, arrays_in
from reducer.inputs.sets import Example
from reducer.oracle.checker import Checker
from reducer.oracle.compare import (
    Difference,
    Tolerance,
    allowance,
    compare,
    flattened,
    is_inexact,
    typical_size,
)
from reducer.oracle.compare import widened as in_float64
from reducer.oracle.distance import distance
from reducer.oracle.failure import Failure, Observation, WrongOutput
from reducer.oracle.faithful import plain_onnxruntime
from reducer.oracle.runs import Values
from reducer.run_cache import run_cache
from reducer.workers.backend import Backend
from reducer.workers.runner import Fault, Outcome, Outputs
from reducer.workers.workers import Trial


@dataclass(frozen=True)
class Accuracy:
    checker: Checker
    tolerance: Tolerance
    average: float | None = None
    """The most that an output's relative errors may be on average."""
    _expected: dict[str, Values | str] = field(default_factory=dict)

    @property
    def simulator(self) -> Backend:
        """It is given float32 models, which say themselves where to round."""
        sides = self.checker.sides
        return replace(plain_onnxruntime(sides.reference, sides.backend), emulation=None)

    def obstacle(self, example: Example) -> str:
        """Why nothing can be judged by this example, if so."""
        expected = self._expected_of(example)
        return expected if isinstance(expected, str) else ""

    def run(self, backend: Backend, case: Case, feeds: Mapping[str, Value]) -> Outcome:
        seeded = _with_seeds(case)
        trial = Trial(feeds=feeds, stays_compiled=seeded is case)  # a second run draws anew
        return self.checker.run(backend, seeded, trial)

    def observe(
        self, backend: Backend, case: Case, example: Example, more: Mapping[str, Value] = {}
    ) -> Observation:
        """`case` is run on the example's inputs, and on `more`."""
        return self.judge(example, self.run(backend, case, {**example.case.feeds(), **more}))

    def judge(self, example: Example, outcome: Outcome) -> Observation:
        if isinstance(outcome, Fault):
            return Observation(Failure(fault=outcome), excess=math.inf)
        pairs = self._pairs(example, outcome)
        excess, name = max((self._excess(*pair), name) for name, pair in pairs.items())
        if excess <= 1:
            return Observation(excess=excess)
        difference = compare(*pairs[name], self.tolerance) or Difference("values", "on average")
        wrong = WrongOutput(name, difference.category, difference.summary, difference.margin)
        return Observation(Failure((wrong,)), excess=excess)

    def plainly(self, example: Example, outcome: Outputs) -> str:
        """How far off the worst output is, in an outcome that passes."""
        reals = [
            (self._excess(*pair), name, pair)
            for name, values in self._pairs(example, outcome).items()
            for pair in _reals(*values)
        ]
        if not reals:
            return "every output is exact"
        excess, name, pair = max(reals, key=lambda each: each[0])
        errors = _relative_errors(*pair)
        return (
            f"the output {name} is off by {_percent(errors.mean())} on average and by "
            f"{_percent(errors.max())} at most, which takes {excess:.0%} of the tolerance"
        )

    def _pairs(self, example: Example, outcome: Outputs) -> dict[str, tuple[Value, Value]]:
        expected = self._expected_of(example)
        assert not isinstance(expected, str)
        return {name: (value, outcome.runs[0][name]) for name, value in expected.items()}

    def _excess(self, expected: Value, got: Value) -> float:
        difference, excess = compare(expected, got, self.tolerance), 0.0
        if difference and difference.category != "values":
            return math.inf
        for right, made in _reals(expected, got):
            error = distance(right, made)
            with np.errstate(all="ignore"):
                allowed = allowance(in_float64(right), in_float64(made), self.tolerance)
                excess = max(excess, np.where(error > 0, error / allowed, 0.0).max())
            if self.average:
                excess = max(excess, _relative_errors(right, made).mean() / self.average)
        return math.inf if difference and excess <= 1 else float(excess)  # an integer differs

    def _expected_of(self, example: Example) -> Values | str:
        if (key := example.case.digest) not in self._expected:
            reference = self.checker.sides.reference
            assert reference is not None
            outcome = self.run(reference, example.case, example.case.feeds())
            if not isinstance(outcome, Outputs):
                self._expected[key] = f"the reference {reference.label} gives {outcome}"
            elif void := [name for name, value in outcome.runs[0].items() if _is_all_nan(value)]:
                self._expected[key] = f"the output {void[0]} is all NaN even in float32"
            else:
                self._expected[key] = outcome.runs[0]
        return self._expected[key]


def in_words(seen: Observation) -> str:
    if not (failure := seen.failure):
        return f"the error takes {seen.excess:.0%} of the tolerance"
    if failure.fault:
        return f"there is a failure ({failure})"
    output = failure.wrong[0]
    if not math.isfinite(seen.excess):
        return f"the output {output.name} is wrong ({output.summary})"
    times = f"{seen.excess:,.0f}" if seen.excess >= 10 else f"{seen.excess:.2f}"
    return f"the output {output.name} is off by {times} times the tolerance"


def rounding_faithfully(case: Case) -> Case:
    """In float32, with each half rounded as a GPU stores it. It holds no inputs."""
    bare = Case(case.model, dict.fromkeys(info.name for info in case.model.graph.input), case.store)
    wide = widened(bare, lambda node: (True, True))
    if not wide and has_halves(case):  # run as it is, ONNX Runtime's CPU would hide its errors
        raise InputError(
            "The model has a BitCast, or types that conflict, so its 16-bit floats cannot be "
            "simulated. Nothing could vouch for the result."
        )
    return Case(wide.case.model if wide else case.model, {}, case.store)


def _reals(expected: Value, got: Value) -> Iterator[tuple[Array, Array]]:
    """The tensors of real numbers that have the same shape in both."""
    expected, got = flattened(expected, got)
    for right, made in zip(arrays_in(expected), arrays_in(got), strict=False):
        if is_inexact(right) and right.size and right.shape == made.shape:
            yield right, made


def _relative_errors(expected: Array, got: Array) -> Array:
    """An element that is smaller than the median is measured against the median."""
    size = np.nan_to_num(np.abs(in_float64(expected)), posinf=0.0)
    return np.asarray(distance(expected, got) / np.maximum(size, typical_size(expected, got) or 1))


def _percent(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):g}%"


def _is_all_nan(value: Value) -> bool:
    return any(is_inexact(a) and a.size and np.isnan(a).all() for a in arrays_in(value))


@run_cache(8)
def _with_seeds(case: Case) -> Case:
    """Seeds go by the nodes' names, so that a converted model draws what the original does."""
    if not any(walk.is_standard(node, *RANDOM_OPERATORS) for node in walk.all_nodes(case.model)):
        return case
    model: ModelProto = deepcopy(case.model)
    for node in walk.all_nodes(model):
        unseeded = all(each.name != "seed" for each in node.attribute)
        if walk.is_standard(node, *RANDOM_OPERATORS) and unseeded:
            seed = float(zlib.crc32(node.name.encode()) % 2**23)
            node.attribute.append(helper.make_attribute("seed", seed))
    return Case(model, case.inputs, case.store)
