"""A model that any working backend runs, to tell a broken process or set-up from a model's bug."""

from collections.abc import Mapping

import numpy as np
from onnx import ModelProto, TensorProto, helper

IR_VERSION, OPSETS = 7, {"": 13}
X = np.array([[1, -2]], np.float32)
RELU_OF_X = [[1, 0]]


def trivial_model(
    operator: str = "Relu", ir_version: int = IR_VERSION, opsets: Mapping[str, int] = OPSETS
) -> ModelProto:
    """One node from `x` to `y`."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, X.shape) for name in "xy")
    graph = helper.make_graph([helper.make_node(operator, ["x"], ["y"], operator)], "g", [x], [y])
    imports = [helper.make_opsetid(*each) for each in opsets.items()]
    return helper.make_model(graph, ir_version=ir_version, opset_imports=imports)
