"""Asks whether the reference itself moves as much as the backend differs, when it is nudged."""

from collections.abc import Mapping, Sequence

import numpy as np

from reducer.backends.backend import Backend
from reducer.backends.runner import Outputs
from reducer.backends.spec import Spec
from reducer.graph import walk
from reducer.graph.recording import Recording
from reducer.graph.store import Array, Value, arrays_in
from reducer.immutable import immutable
from reducer.oracle.compare import Tolerance, compare, flattened, gap, median, widened
from reducer.oracle.nudge import nudged
from reducer.oracle.rig import Rig
from reducer.run_cache import run_cache

DRAWS = 10  # a value on an edge stays on its side in all of them one time in a thousand
MORE_DRAWS = 40  # where the reference is seen to move, many values may sit on edges
SLACK = 4.0  # how many times the reference's own movement is still rounding
WATCHED_BYTES = 2**29  # of all draws together, when every tensor is looked at
EARLY_NODES, EARLY_BYTES = 2000, 2**28  # a larger twin is too dear to make on a guess
MEDIAN_SAMPLE = 10_000
STEP_UP = 30.0  # how much a node must magnify relative movement to be called an amplifier

DISCONTINUOUS = frozenset(
    """ArgMax ArgMin Cast CastLike Ceil DynamicQuantizeLinear Equal Floor Greater GreaterOrEqual
    Hardmax IsInf IsNaN Less LessOrEqual Mod NonMaxSuppression NonZero QuantizeLinear Round Shrink
    Sign ThresholdedRelu TopK Unique""".split()  # noqa: SIM905
)


_twin = run_cache(1)(nudged)  # a run that was begun is found by its very case


@immutable
class Noise:
    explained: frozenset[str] = frozenset()
    """The outputs whose whole difference is within the reference's own movement."""
    unstable: bool = False
    """Nudging moves some output past its tolerance."""


@immutable
class Amplifier:
    node: str
    operator: str
    moved_in: float
    moved_out: float
    """The largest movement of its operands and results under nudging, relative to their size."""

    def __str__(self) -> str:
        result = "completely" if np.isinf(self.moved_out) else f"by {self.moved_out:.2g}"
        return (
            f"With the reference's arithmetic nudged by a few ulps, the operands of {self.node} "
            f"({self.operator}) move by a relative {self.moved_in:.2g} and its result {result}."
        )


def measure_noise(
    rig: Rig,
    recording: Recording,
    expected: Mapping[str, Value],
    got: Mapping[str, Value],
    tolerances: Mapping[str, Tolerance],
) -> Noise:
    """`got` has the outputs that differ."""
    noise = Noise()
    for count in (DRAWS, MORE_DRAWS):
        draws = _draws(rig, recording, list(got), count)
        explained, unstable = set(), False
        for name, value in got.items():
            moved = [draw[name] for draw in draws]
            if _within_movement(expected[name], value, moved, tolerances[name], recording, name):
                explained.add(name)
            center = recording.value(name) if draws else None
            unstable |= any(compare(center, each, tolerances[name]) for each in moved)
        noise = Noise(frozenset(explained), unstable)
        if len(explained) == len(got) or not unstable:
            break
    return noise


def begin_measuring_noise(rig: Rig, recording: Recording) -> None:
    """With one output, the first draws are known before the model is known to differ."""
    recorder, outputs = rig.setup.recorder, recording.case.output_names
    cheap = recording.case.nodes <= EARLY_NODES and recording.case.bytes <= EARLY_BYTES
    if recorder and _draws_anew(recorder) and cheap and len(outputs) == 1 and not recording.made_up:
        rig.begin_helper(recorder, _twin(recording, outputs), DRAWS)


def find_amplifiers(rig: Rig, recording: Recording, outputs: Sequence[str]) -> list[Amplifier]:
    """The nodes behind `outputs` that turn a few ulps into a visible difference, in graph order."""
    flow = recording.flow
    nodes = flow.in_order(flow.cone(outputs))
    tensors = [name for node in nodes for name in flow.writes[node]]
    # Large tensors need fewer draws: among so many values, some flip in each.
    each = sum(
        array.nbytes for name in tensors for array in arrays_in(recording.computed.get(name))
    )
    draws = _draws(rig, recording, tensors, min(DRAWS, 1 + WATCHED_BYTES // (1 + each)))
    moved = dict.fromkeys(tensors, 0.0)
    while draws:
        draw = draws.pop()  # so that only one is resident at a time
        for name in tensors:
            moved[name] = max(moved[name], relative_distance(recording.value(name), draw[name]))
    found = []
    for node in nodes:
        before = max((moved.get(name, 0.0) for name in flow.reads[node]), default=0.0)
        after = max((moved[name] for name in flow.writes[node]), default=0.0)
        if after > max(STEP_UP * before, 1e-4):
            found.append(Amplifier(node, flow.nodes[node].op_type, before, after))
    return found


def edges(recording: Recording) -> list[str]:
    """The nodes that step, so that any of them may flip once an earlier one has."""
    flow = recording.flow

    def is_float(name: str) -> bool:
        value = recording.computed.get(name)
        return isinstance(value, np.ndarray) and "float" in value.dtype.name

    return [
        name
        for name, node in flow.nodes.items()
        if node.op_type in DISCONTINUOUS and any(map(is_float, walk.reads(node)))
    ]


def _draws(
    rig: Rig, recording: Recording, outputs: Sequence[str], count: int
) -> list[dict[str, Value]]:
    recorder = rig.setup.recorder
    if recorder is None or recording.made_up or not all(map(recording.has, outputs)):
        return []
    if _draws_anew(recorder):
        outcome = rig.run_helper(recorder, _twin(recording, tuple(outputs)), count)
        _twin.cache_clear()  # it is thrice the case, and has served
        if isinstance(outcome, Outputs):
            return outcome.runs
    # Others may repeat a seed's numbers. And a flip that changes a size can spoil a run, which
    # must not cost the other draws.
    draws: list[dict[str, Value]] = []
    for seed in range(count):
        outcome = rig.run_helper(recorder, nudged(recording, outputs, seed))
        if isinstance(outcome, Outputs):
            draws += outcome.runs
        elif outcome.stage == "compile" or outcome.kind != "error":
            break
    return draws


def _draws_anew(recorder: Backend) -> bool:
    """Whether each run of one session has other random numbers."""
    return isinstance(recorder, Spec) and recorder.name == "ort"


def _within_movement(
    expected: Value,
    got: Value,
    draws: list[Value],
    tolerance: Tolerance,
    recording: Recording,
    name: str,
) -> bool:
    difference = compare(expected, got, tolerance)
    if not draws or difference is None or difference.category == "type":
        return False
    center = recording.value(name)
    reshaped = [_is_reshaped(center, each, tolerance) for each in draws]
    if any(reshaped):  # a flip changed a size, after which no element can be compared
        return difference.category == "shape" or all(reshaped)
    pairs = [flattened(center, each) for each in draws]
    expected, got = flattened(expected, got)
    center = pairs[0][0]
    if not (isinstance(expected, np.ndarray) and isinstance(center, np.ndarray)):
        return False
    if difference.wrong is None or expected.dtype.kind in "OUS" or center.shape != expected.shape:
        return False
    movement = np.zeros(center.shape)
    for _, each in pairs:
        movement = np.maximum(movement, distance(center, each))
    # After a flip has spread, another flip moves the same elements by other amounts.
    finite = movement[np.isfinite(movement)]
    allowed = SLACK * (movement + median(finite))
    return bool((distance(expected, got) <= allowed)[difference.wrong].all())


def _is_reshaped(center: Value, moved: Value, tolerance: Tolerance) -> bool:
    if isinstance(center, np.ndarray) and isinstance(moved, np.ndarray):
        return center.dtype == moved.dtype and center.shape != moved.shape
    difference = compare(center, moved, tolerance)
    return difference is not None and difference.category == "shape"


def distance(first: Array, second: Value) -> Array:
    """Elementwise; infinite where one side is NaN or infinite and the other is not the same."""
    if isinstance(second, np.ndarray) and first.dtype.kind in "iu" and first.dtype == second.dtype:
        return np.asarray(gap(first, second))
    a, b = widened(first), widened(second)
    with np.errstate(all="ignore"):
        apart = np.asarray(np.abs(a - b))
        if not np.isnan(apart).any():
            return apart
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        return np.where(same, 0.0, np.nan_to_num(apart, nan=np.inf, posinf=np.inf))


def relative_distance(center: Value, moved: Value) -> float:
    center, moved = flattened(center, moved)
    if not isinstance(center, np.ndarray) or center.dtype.kind in "OUS" or not center.size:
        return 0.0
    if not isinstance(moved, np.ndarray) or moved.shape != center.shape:
        return float("inf")
    if center.dtype == moved.dtype == np.float32:  # most tensors, and at times gigabytes of them
        with np.errstate(all="ignore"):
            size = np.abs(center)
            size += _typical(size)
            worst = float((np.abs(center - moved) / size).max())
        if np.isfinite(worst) and np.isfinite(size.max()):
            return worst
    size = np.nan_to_num(np.abs(widened(center)), nan=0.0, posinf=0.0)
    return float((distance(center, moved) / (size + _typical(size))).max())


def _typical(sizes: Array) -> float:
    nonzero = sizes[sizes > 0]
    return median(nonzero[:: 1 + nonzero.size // MEDIAN_SAMPLE]) if nonzero.size else 1.0
