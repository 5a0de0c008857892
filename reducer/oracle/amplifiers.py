"""Finds the nodes that turn a difference in the last bits into a visible one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from reducer.graph import walk
from reducer.graph.arithmetic import DISCONTINUOUS, RECURRENT, requantizes
from reducer.graph.case import Case
from reducer.graph.cut import sever
from reducer.graph.dataflow import Dataflow
from reducer.graph.recording import Recording
from reducer.graph.store import arrays_in
from reducer.oracle.distance import relative_distance
from reducer.oracle.draws import BATCH_BYTES, DEAR_BYTES, DRAWS, Draws
from reducer.oracle.nudge import FLOAT32_NUDGE
from reducer.oracle.tolerance import FLOAT32

STEP_UP = 30.0  # how much a node must magnify relative movement to be called an amplifier
VISIBLE = 1e-4


@dataclass(frozen=True)
class Amplifier:
    node: str
    operator: str
    moved_in: float
    moved_out: float
    """The largest movement of its operands and results under nudging, relative to their size."""

    def __str__(self) -> str:
        cause = f"by {self.moved_in:.1g} of their size" if self.moved_in else "in their last bits"
        effect = "completely" if self.moved_out > 1 else f"by {self.moved_out:.1g} of its size"
        return (
            f"{self.node} ({self.operator}) magnifies rounding: when its operands change {cause}, "
            f"its result changes {effect}, on the reference too."
        )


def find_amplifiers(draws: Draws, outputs: Sequence[str]) -> list[Amplifier]:
    """Those behind `outputs`. First comes the one, if any, that their movement leads back to."""
    recording, flow = draws.recording, draws.recording.flow
    nodes = flow.in_order(flow.cone(outputs))
    tensors = [name for node in nodes for name in flow.writes[node]]
    # Large tensors need fewer draws: among so many values, some flip in each.
    each = sum(
        array.nbytes for name in tensors for array in arrays_in(recording.computed.get(name))
    )
    moved = dict.fromkeys(tensors, 0.0)
    most, drawn = min(DRAWS, 1 + BATCH_BYTES // (1 + each)), 0
    for count in (1, most) if each > DEAR_BYTES else (most,):
        for draw in draws(tensors, count - drawn, drawn):
            for name in tensors:
                moved[name] = max(moved[name], relative_distance(recording.value(name), draw[name]))
        if all(moved.get(name, 0.0) > FLOAT32 for name in outputs):
            break  # this draw has shown the way
        drawn = count
    found = {}
    for node in nodes:
        before = max((moved.get(name, 0.0) for name in flow.reads[node]), default=0.0)
        after = max((moved[name] for name in flow.writes[node]), default=0.0)
        # Where nothing moves before a node, only its own rounding moves its result.
        may_amplify = before or _may_step(recording, node)
        if may_amplify and after > max(STEP_UP * max(before, FLOAT32_NUDGE), VISIBLE):
            found[node] = Amplifier(node, flow.nodes[node].op_type, before, after)
    trail = [found[node] for node in _most_moved_way(flow, outputs, moved) if node in found]
    trail.sort(key=lambda one: -min(one.moved_out, 1.0) / max(one.moved_in, FLOAT32_NUDGE))
    return list(dict.fromkeys([*trail[:1], *found.values()]))


def without_noise(recording: Recording, amplifiers: Sequence[Amplifier]) -> Iterator[Case]:
    """The case cut before its amplifiers, then after them: either cut may break a faulty fusion."""
    flow = recording.flow
    # Any node that steps may flip once an earlier one has.
    nodes = {each.node for each in amplifiers} | {n for n in flow.nodes if steps(recording, n)}
    for side in (flow.reads, flow.writes):
        tensors = {name for node in nodes for name in side[node] if name in flow.producer}
        if tensors := {name for name in tensors - recording.constants if name in flow.consumers}:
            yield sever(recording, tensors)


def _most_moved_way(
    flow: Dataflow, outputs: Sequence[str], moved: Mapping[str, float]
) -> Iterator[str]:
    """The nodes from the outputs back, each time through the operand that moves most."""
    tensors = list(outputs)
    while moving := [name for name in tensors if moved.get(name)]:
        yield (node := flow.producer[max(moving, key=moved.__getitem__)])
        tensors = list(flow.reads[node])


def steps(recording: Recording, name: str) -> bool:
    """Whether the node's result can jump when the last bits of its operands change."""

    def is_float(tensor: str) -> bool:
        value = recording.computed.get(tensor)
        return isinstance(value, np.ndarray) and "float" in value.dtype.name

    node = recording.flow.nodes[name]
    on_floats = node.op_type in DISCONTINUOUS and any(map(is_float, walk.reads(node)))
    return on_floats or requantizes(node)


def _may_step(recording: Recording, name: str) -> bool:
    """Or hold many steps of arithmetic, as a recurrent layer or a loop does."""
    node = recording.flow.nodes[name]
    inside = node.op_type in RECURRENT or bool(walk.bodies(node)) or node.domain != ""
    return inside or requantizes(node) or "QuantizeLinear" in node.op_type
