"""Finds the bodies that no set of inputs runs, such as a branch that is never taken.

Whatever is in them passes every test, so no test vouches for it.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from reducer.graph import walk
from reducer.graph.loops import constant_node
from reducer.inputs.sets import Example
from reducer.oracle.checker import Checker
from reducer.oracle.faithful import plain_onnxruntime
from reducer.workers.runner import Outputs
from reducer.workers.workers import Trial


def untried_bodies(
    model: ModelProto, checker: Checker, examples: Sequence[Example]
) -> Iterator[tuple[NodeProto, GraphProto]]:
    """Each with the node that holds it. The model's local functions must have been inlined.

    Every body gets a Gather that fails when it is told to. If it does not, it was not run.
    """
    probe, taken = deepcopy(model), walk.tensor_names(model)
    indices = walk.fresh_name("indices", taken)
    probe.graph.input.append(helper.make_tensor_value_info(indices, TensorProto.INT64, [None]))
    for number, (_, body) in enumerate(_bodies(probe)):
        at, index, item = (walk.fresh_name(f"probe{len(taken)}", taken) for _ in range(3))
        body.node.append(constant_node(at, numpy_helper.from_array(np.array(number)), taken))
        body.node.append(helper.make_node("Gather", [indices, at], [index]))
        body.node.append(helper.make_node("Gather", [indices, index], [item]))
    bodies, trial = _bodies(model), Trial(stays_compiled=True)
    sides = checker.sides
    runtime = sides.recorder or plain_onnxruntime(sides.reference, sides.backend)
    for held, chosen in zip(bodies, np.eye(len(bodies), dtype=np.int64), strict=True):
        told = {indices: examples[0].case.store.put(chosen * len(bodies))}
        cases = (each.case.with_model(probe, {**each.case.inputs, **told}) for each in examples)
        outcomes = (checker.run(runtime, case, trial) for case in cases)
        if all(isinstance(each, Outputs) for each in outcomes):
            yield held


def _bodies(model: ModelProto) -> list[tuple[NodeProto, GraphProto]]:
    return [(node, body) for node in walk.all_nodes(model) for body in walk.bodies(node)]
