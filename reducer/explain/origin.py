"""Where a failure begins, whether that node needs company, and which nodes only stand by."""

import numpy as np
from onnx import NodeProto

from reducer.explain.experiments import Experiments, NotFound
from reducer.graph import walk
from reducer.graph.cut import cut
from reducer.graph.dtypes import is_float
from reducer.oracle.probe import first_wrong
from reducer.oracle.signature import same_failure
from reducer.oracle.within import wrong_within

MOST_NODES = 12  # to be swapped, one run each


def find_origin(experiments: Experiments) -> tuple[tuple[str, str | None], str]:
    """The node, and its wrong tensor where the failure is one of values."""
    flow, failure = experiments.recording.flow, experiments.signature.failure
    if failure.wrong and flow.producer.keys().isdisjoint(failure.outputs):
        raise NotFound("no node makes the wrong output")
    if len(flow.operations) == 1:
        (node,) = flow.operations
        tensor = next((name for name in failure.outputs if name in flow.producer), None)
        return (node, tensor), f"{node} is the only node"
    if failure.fault:
        blamed = [name for name in flow.operations if flow.nodes[name].op_type in failure.blamed]
        if len(blamed) != 1:
            raise NotFound("there are no values to look at, and the message blames no single node")
        return (blamed[0], None), f"the backend's message blames {blamed[0]}"
    location = first_wrong(experiments.checker, experiments.recording, experiments.signature)
    if location is None:
        raise NotFound("the failure vanished at every look")
    tensor = location.tensor.name
    return (location.node, tensor), (
        f"{tensor}, made by {location.node}, is the first wrong one that can be looked at without "
        "hiding the failure"
    )


def find_within(experiments: Experiments, wrapper: str) -> tuple[str, str]:
    inner = wrong_within(experiments.checker, experiments.recording, experiments.signature, wrapper)
    if inner is None:
        raise NotFound(f"no node inside {wrapper} was seen to go wrong on right operands")
    return inner, f"inside {wrapper}, {inner} is the first to go wrong"


def fails_alone(experiments: Experiments, node: str) -> tuple[bool, str]:
    flow = experiments.recording.flow
    if experiments.case.nodes > 1 and any(walk.bodies(flow.nodes[node])):
        raise NotFound(f"{node} holds other nodes")
    if len(flow.operations) == 1:
        return True, f"the case is {node} and nothing else"
    if experiments.traits.own_inputs:
        raise NotFound("the check command brings its own inputs")
    alone = cut(experiments.recording, [node])
    if alone is None:
        raise NotFound(f"the operands of {node} could not be recorded")
    seen = experiments.check(alone)
    if seen.obstacle:
        raise NotFound(seen.obstacle)
    if seen.failure is None:
        return False, f"{node} is right alone, so the failure needs the nodes around it"
    if seen.failure.symptom != experiments.signature.failure.symptom:
        raise NotFound(f"alone, {node} fails in another way ({seen.failure})")
    return True, f"{node} fails alone too"


def find_bystanders(experiments: Experiments) -> tuple[tuple[str, ...], str]:
    """The nodes that must be there, though their operator does not matter."""
    flow, failure = experiments.recording.flow, experiments.signature.failure
    if experiments.brief or experiments.hangs or failure.flaky or experiments.traits.slow_compile:
        raise NotFound("it would take too many dear runs")
    if len(flow.operations) > MOST_NODES:
        raise NotFound(f"the case has more than {MOST_NODES} nodes")
    swaps = {}
    for name in flow.operations:
        if stand_in := _stand_in(experiments, flow.nodes[name]):
            model = experiments.case.copy_model()
            model.graph.node[flow.position[name]].CopyFrom(stand_in)
            swaps[name] = experiments.case.with_model(model)
    found = []
    for name, swapped in swaps.items():
        seen = experiments.check(swapped).failure
        if seen and same_failure(experiments.signature, flow, swapped, seen, exact=False):
            found.append(name)
    if not found:
        raise NotFound(f"the failure survived no such swap ({len(swaps)} tried)")
    if len(found) == len(flow.operations):
        raise NotFound("the failure survived every swap, so no node stands out")
    return tuple(found), f"it still fails with another operator in place of {', '.join(found)}"


def _stand_in(experiments: Experiments, node: NodeProto) -> NodeProto | None:
    """An elementwise node with the same wiring, which passes a difference on."""
    names = [*walk.reads(node), *node.output]
    if (
        len(node.output) != 1
        or len(names) not in (2, 3)
        or not all(map(experiments.recording.has, names))
    ):
        return None
    arrays = [
        each for each in map(experiments.recording.value, names) if isinstance(each, np.ndarray)
    ]
    if len(arrays) < len(names) or len({each.dtype for each in arrays}) > 1:
        return None
    try:
        fits = np.broadcast_shapes(*(each.shape for each in arrays[:-1])) == arrays[-1].shape
    except ValueError:
        return None
    if not (fits and is_float(arrays[0].dtype)):
        return None
    choices = ("Neg", "Tanh") if len(names) == 2 else ("Sub", "Add")
    operator = next(each for each in choices if each != node.op_type)
    return NodeProto(name=node.name, op_type=operator, input=names[:-1], output=node.output)
