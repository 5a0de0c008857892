"""What operators take: their schemas, and which operands describe structure instead of data."""

from functools import cache
from typing import Any

from onnx import ModelProto, NodeProto, defs

from reducer.graph.walk import STANDARD_DOMAINS

_STRUCTURAL = {
    "AffineGrid": (1,),
    "BlackmanWindow": (0,),
    "CenterCropPad": (1,),
    "Col2Im": (1, 2),
    "ConstantOfShape": (0,),
    "CumSum": (1,),
    "DFT": (1, 2),
    "Expand": (1,),
    "HammingWindow": (0,),
    "HannWindow": (0,),
    "MaxUnpool": (2,),
    "OneHot": (1,),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (1, 2, 3),
    "STFT": (1, 3),
    "Slice": (1, 2, 3, 4),
    "Split": (1,),
    "SplitToSequence": (1,),
    "Squeeze": (1,),
    "Tile": (1,),
    "TopK": (1,),
    "Trilu": (1,),
    "Unsqueeze": (1,),
    "Upsample": (1,),
}


def schema_of(node: NodeProto, model: ModelProto) -> defs.OpSchema | None:
    version = next((each.version for each in model.opset_import if each.domain == node.domain), 1)
    return _schema(node.op_type, version, node.domain)


@cache
def _schema(*key: Any) -> defs.OpSchema | None:
    return defs.get_schema(*key) if defs.has(*key) else None


def structural_operands(node: NodeProto) -> list[str]:
    """The operands that hold shapes, axes, bounds or scales, which compilers want constant."""
    if node.domain not in STANDARD_DOMAINS:
        return []
    positions = (1,) if node.op_type.startswith("Reduce") else _STRUCTURAL.get(node.op_type, ())
    return [name for index, name in enumerate(node.input) if index in positions and name]
