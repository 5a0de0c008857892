"""Where in the user's PyTorch code a node came from, as far as the exporter recorded it."""

import re
from pathlib import PureWindowsPath

from onnx import NodeProto

_FRAME = re.compile(
    r'File "(?P<file>[^"\n]+)", line (?P<line>\d+), in .*(?:\n +(?!File ")(?P<code>\S.*))?'
)
_TORCHSCRIPT_FRAME = re.compile(r"^(?P<file>.+\.py)\((?P<line>\d+)\): (?P<code>)", re.MULTILINE)
_IN_PYTORCH = re.compile(r"(^|[/\\])torch[/\\]|^<")


def module_of(node: NodeProto) -> str:
    """Its name in `named_modules()`, such as "layer1.0.conv1". Empty for the model itself."""
    if scopes := re.findall(r"'([^']*)'", _noted(node, "name_scopes")):
        return str(["", *scopes][-2])  # the last is the operation's own name
    if not node.name.startswith("/"):
        return ""
    # The TorchScript exporter names a Sequential twice: /layer1/layer1.0/conv1/Conv.
    parts = node.name.split("/")[1:-1]
    following = zip(parts, [*parts[1:], ""], strict=False)
    return ".".join(part for part, inner in following if not inner.startswith(f"{part}."))


def source_line_of(node: NodeProto) -> str:
    """The innermost line outside PyTorch, such as "model.py:12: x = x * scale"; or empty."""
    frames = [
        *reversed([*_FRAME.finditer(_noted(node, "stack_trace") or node.doc_string)]),
        *_TORCHSCRIPT_FRAME.finditer(node.doc_string),
    ]
    for frame in frames:
        if not _IN_PYTORCH.search(frame["file"]):
            place = f"{PureWindowsPath(frame['file']).name}:{frame['line']}"  # takes either slash
            return f"{place}: {frame['code']}" if frame["code"] else place
    return ""


def _noted(node: NodeProto, key: str) -> str:
    noted = (each.value for each in node.metadata_props if each.key == f"pkg.torch.onnx.{key}")
    return next(noted, "")
