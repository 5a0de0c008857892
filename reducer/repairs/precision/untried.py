"""Finds the bodies that no set of inputs runs, such as a branch that is never taken.

Whatever is done to those passes every test, so it must not be done.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.loops import constant_node
from reducer.oracle.finding import Example
from reducer.repairs.precision.accuracy import Accuracy
from reducer.workers.runner import Fault


def untried_nodes(
    model: ModelProto, accuracy: Accuracy, examples: Sequence[Example]
) -> Iterator[str]:
    """Each body gets a Gather that fails when it is told to. If it does not, it was not run."""
    probe, taken = deepcopy(model), walk.tensor_names(model)
    _, *bodies = walk.all_graphs(probe)
    contents = [{node.name for node in walk.nested_nodes(body.node)} for body in bodies]
    indices = walk.fresh_name("indices", taken)
    probe.graph.input.append(helper.make_tensor_value_info(indices, TensorProto.INT64, [None]))
    for number, body in enumerate(bodies):
        at, index, item = (walk.fresh_name(f"probe{len(taken)}", taken) for _ in range(3))
        body.node.append(constant_node(at, numpy_helper.from_array(np.array(number)), taken))
        body.node.append(helper.make_node("Gather", [indices, at], [index]))
        body.node.append(helper.make_node("Gather", [indices, index], [item]))
    case = Case(probe, {}, examples[0].case.store)
    for names, told in zip(contents, np.eye(len(bodies), dtype=np.int64), strict=True):
        feeds = ({**each.case.feeds(), indices: told * len(bodies)} for each in examples)
        outcomes = (accuracy.run(accuracy.simulator, case, each) for each in feeds)
        if not any(isinstance(each, Fault) and each.stage == "run" for each in outcomes):
            yield from names
