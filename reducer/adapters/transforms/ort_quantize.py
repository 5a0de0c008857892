"""ONNX Runtime's quantizer. Static quantization calibrates on the case's own inputs."""

import logging
import os
import re
import types
from typing import Any

Options = dict[str, str]

INSTALL = "pip install onnx sympy, beside any build of ONNX Runtime"
OPTIONS = {
    "mode": "dynamic (default) or static",
    "ops": "the operators to quantize, separated by , ; or + (default: all that it can)",
    "per_channel": "a scale for each channel of a weight: true or false (default)",
    "reduce_range": "weights of 7 bits: true or false (default)",
    "disable": "operators to leave unquantized",
}


def preload() -> None:
    _import()


def version(options: Options) -> str:
    onnxruntime, arguments = _import(), _arguments(options)
    known = _usual_operators(options)
    # The static quantizer takes any operator, and the dynamic one ignores those that it lacks.
    for name in arguments.get("op_types_to_quantize", ()):
        if name not in known and not (_is_static(options) and _is_operator(name)):
            listed = ", ".join(known)
            raise RuntimeError(f"ops={name} cannot be quantized in this mode: use any of {listed}")
    return str(onnxruntime.__version__)


def transform(model: Any, options: Options, feeds: dict[str, Any]) -> str:
    import onnx

    quantization, arguments = _import().quantization, _arguments(options)
    off = options.get("disable", "").split()
    arguments["nodes_to_exclude"] = [node.name for node in model.graph.node if node.op_type in off]
    logging.disable(logging.WARNING)  # it asks for pre-processing, every time
    onnx.save(model, "given.onnx")  # earlier releases take only a path
    if _is_static(options):
        batches = iter([feeds])
        reader = types.SimpleNamespace(get_next=lambda: next(batches, None))
        quantization.quantize_static("given.onnx", "quantized.onnx", reader, **arguments)
    else:
        quantization.quantize_dynamic("given.onnx", "quantized.onnx", **arguments)
    return "quantized.onnx"


def switches(options: Options) -> list[str]:
    return list(_arguments(options).get("op_types_to_quantize") or _usual_operators(options))


def code(options: Options) -> str:
    written = "".join(f", {key}={value!r}" for key, value in _arguments(options).items())
    lines = ["import onnx", "from onnxruntime import quantization"]
    if off := options.get("disable", "").split():
        lines.append(f"kept = [node.name for node in model.graph.node if node.op_type in {off!r}]")
        written += ", nodes_to_exclude=kept"
    if _is_static(options):
        lines += [
            "class Reader:",
            "    batches = iter([feeds])",
            "    def get_next(self): return next(self.batches, None)",
            f"quantization.quantize_static(model, 'quantized.onnx', Reader(){written})",
        ]
    else:
        lines.append(f"quantization.quantize_dynamic(model, 'quantized.onnx'{written})")
    return "\n".join([*lines, "model = onnx.load('quantized.onnx')"])


def _import() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime.quantization.registry

    return onnxruntime


def _usual_operators(options: Options) -> list[str]:
    registry = _import().quantization.registry
    static = {*registry.QLinearOpsRegistry, *registry.QDQRegistry}
    return sorted(static if _is_static(options) else registry.IntegerOpsRegistry)


def _is_operator(name: str) -> bool:
    import onnx.defs

    return bool(onnx.defs.has(name))


def _choice(options: Options, key: str, allowed: list[str]) -> str:
    """The option's value, or the first allowed one."""
    value = options.get(key, allowed[0]).lower()
    if value not in allowed:
        raise RuntimeError(f"{key}={options[key]} is unknown: use one of {', '.join(allowed)}")
    return value


def _is_static(options: Options) -> bool:
    return _choice(options, "mode", ["dynamic", "static"]) == "static"


def _arguments(options: Options) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    if operators := re.findall(r"\w+", options.get("ops", "")):
        arguments["op_types_to_quantize"] = operators
    for key in ("per_channel", "reduce_range"):
        if _choice(options, key, ["false", "true", "0", "1"]) in ("true", "1"):
            arguments[key] = True
    return arguments
