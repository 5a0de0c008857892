"""Each tensor's error in graph order, for a difference that builds up gradually."""

from reducer.errors import InputError
from reducer.graph.case import Case
from reducer.graph.cut import expose, sever
from reducer.graph.recording import Recording
from reducer.immutable import immutable
from reducer.oracle.distance import relative_distance
from reducer.oracle.observer import Observer


@immutable
class Layer:
    """Errors are the largest `|got - expected| / (|expected| + median |expected|)` of a tensor."""

    node: str
    op_type: str
    tensor: str
    accumulated: float
    own: float
    """With the node fed the reference's values."""


def layer_errors(observer: Observer, recording: Recording) -> tuple[Layer, ...]:
    """Exposing every tensor prevents fusions, so this shows the kernels, not the optimizer."""
    flow = recording.flow
    tensors = [name for name in flow.producer if name not in recording.constants]
    accumulated = _errors(observer, expose(recording, tensors))
    inner = {name for name in tensors if name in flow.consumers}
    own = _errors(observer, expose(Recording(sever(recording, inner), recording.computed), tensors))
    return tuple(
        Layer(node, flow.nodes[node].op_type, name, accumulated[name], own[name])
        for name, node in flow.producer.items()
        if name in accumulated and name in own
    )


def _errors(observer: Observer, case: Case) -> dict[str, float]:
    expected, run = observer.expected(case), next(observer.runs(case))
    if not (expected and run.values):
        reason = run.fault or "there are no values to compare"
        raise InputError(f"--layers needs both sides to run with every tensor exposed: {reason}.")
    return {name: relative_distance(value, run.values[name]) for name, value in expected.items()}
