"""The sizes that a model's inputs leave open, such as a batch size or a length."""

from collections.abc import Iterator

from onnx import ModelProto, TensorProto

from reducer.graph import walk
from reducer.graph.case import Case


def open_axes(model: ModelProto) -> Iterator[tuple[str, int, str]]:
    """The input, the axis and the size's name. One that has none is called "input[axis]"."""
    for info in walk.fed_inputs(model.graph):
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            if not dim.HasField("dim_value") or dim.dim_value < 0:
                yield info.name, axis, dim.dim_param or f"{info.name}[{axis}]"


def open_sizes(case: Case) -> dict[str, int]:
    """What each is in this case."""
    return {
        name: tensor.dims[axis]
        for input_name, axis, name in open_axes(case.model)
        if isinstance(tensor := case.inputs.get(input_name), TensorProto)
        and axis < len(tensor.dims)
    }
