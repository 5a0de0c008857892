"""Each tensor's error in graph order, for a difference that builds up gradually."""

from dataclasses import dataclass

from reducer.errors import InputError
from reducer.graph.case import Case
from reducer.graph.cut import expose, sever
from reducer.graph.recording import Recording
from reducer.oracle.checker import Checker
from reducer.oracle.distance import relative_distance


@dataclass(frozen=True)
class Layer:
    """Errors are the largest `|got - expected| / (|expected| + median |expected|)` of a tensor."""

    node: str
    op_type: str
    tensor: str
    accumulated: float
    own: float
    """With the node fed the reference's values."""


def layer_errors(checker: Checker, recording: Recording) -> tuple[Layer, ...]:
    """Exposing every tensor prevents fusions, so this shows the kernels, not the optimizer."""
    flow = recording.flow
    tensors = [name for name in flow.producer if name not in recording.constants]
    accumulated = _errors(checker, expose(recording, tensors))
    inner = {name for name in tensors if name in flow.consumers}
    own = _errors(checker, expose(Recording(sever(recording, inner), recording.computed), tensors))
    return tuple(
        Layer(node, flow.nodes[node].op_type, name, accumulated[name], own[name])
        for name, node in flow.producer.items()
        if name in accumulated and name in own
    )


def _errors(checker: Checker, case: Case) -> dict[str, float]:
    expected, run = checker.expected(case), next(checker.runs(case))
    if not (expected and run.values):
        reason = run.fault or "there are no values to compare"
        raise InputError(f"--layers needs both sides to run with every tensor exposed: {reason}.")
    return {name: relative_distance(value, run.values[name]) for name, value in expected.items()}
