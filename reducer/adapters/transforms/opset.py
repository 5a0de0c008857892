"""ONNX's version converter."""

import re
from typing import Any

Options = dict[str, str]

INSTALL = "pip install onnx"
OPTIONS = {"to": "the opset to convert to"}

LIMITS = re.compile(r"No Adapter|No Previous Version|No Op registered|not supported")


def preload() -> None:
    _import().defs.has("Add")  # the first call registers every schema


def version(options: Options) -> str:
    onnx = _import()
    newest = onnx.defs.onnx_opset_version()
    if options.get("to", "") not in map(str, range(1, newest + 1)):
        raise RuntimeError(f"name an opset up to {newest}, as in opset:to=18")
    return str(onnx.__version__)


def transform(model: Any, options: Options) -> Any:
    try:
        return _import().version_converter.convert_version(model, int(options["to"]))
    except Exception as error:
        if LIMITS.search(str(error)):
            raise NotImplementedError(str(error).rpartition("failed: ")[2]) from None
        raise


def code(options: Options) -> str:
    return f"import onnx\nmodel = onnx.version_converter.convert_version(model, {options['to']})"


def _import() -> Any:
    import onnx.version_converter

    return onnx
