"""ONNX Runtime's transformers optimizer, and then a session on what it made."""

import contextlib
import functools
import logging
import os
import re
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

Options = dict[str, str]

INSTALL = "pip install onnx sympy, beside any build of ONNX Runtime"
OPTIONS = {
    "opt_level": "ONNX Runtime's level before the fusions: 0, 1, 2 or 99 (default: the type's)",
    "model_type": "the family of fusions, such as bert (default), gpt2 or t5",
    "num_heads": "attention heads (default 0: detect)",
    "hidden_size": "hidden size (default 0: detect)",
    "use_gpu": "optimize for a GPU and run on it: true or false (default)",
    "opt": "the final session's optimization level: none (default), basic, extended or all",
    "disable": "fusions to turn off, such as layer_norm, separated by , ; or +",
}

LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
GPU_PROVIDERS = ("CUDAExecutionProvider", "MIGraphXExecutionProvider", "ROCMExecutionProvider")
# Python sessions refuse these types, or return their raw bytes.
RAW_TYPES = re.compile(r"bfloat16|float[48]|int[24]\)")
LIMITS = re.compile(
    r"NOT_IMPLEMENTED|No Op registered for|is not a registered function/op|"
    r"Unsupported model IR version|official support for domain|only \*guarantees\* support"
)
# The status prefix, the model's path, a node's operands, and a source line with its signature.
NOISE = re.compile(
    r"^\[ONNXRuntimeError\] : \d+ : |Load model from .*? failed:\s*|In Node, .*? , Error |"
    r"\S+\.(?:cc|h|cpp):\d+ (?:[^(']*::[^(']*\(.*?\)(?: const)?(?: \[with .*?\])? )?"
)


class Compiled(NamedTuple):
    session: Any
    model: str
    options: Options


def preload() -> None:
    _optimizer()
    import onnx.defs

    onnx.defs.has("Add")  # the first call registers every schema


def version(options: Options) -> str:
    _arguments(options)
    _fusions(options)
    _provider(options)
    _choice(options, "opt", list(LEVELS))
    return str(_import().__version__)


def compile(model: str, options: Options) -> Compiled:
    try:
        optimized = _optimize(model, options)
        external = sum(tensor.ByteSize() for tensor in optimized.model.graph.initializer) > 2**30
        optimized.save_model_to_file("optimized.onnx", use_external_data_format=external)
        session = _session("optimized.onnx", options)
    except Exception as error:
        raise _classify(error, lambda: _session(model, {**options, "opt": "none"})) from error
    for value in (*session.get_inputs(), *session.get_outputs()):
        if RAW_TYPES.search(value.type):
            raise NotImplementedError(f"inputs and outputs of type {value.type}")
    return Compiled(session, model, options)


def run(compiled: Compiled, feeds: dict[str, Any]) -> list[Any]:
    session, model, options = compiled
    feeds = {k: np.asarray(v) if isinstance(v, np.generic) else v for k, v in feeds.items()}
    kept = {value.name for value in session.get_inputs()}  # The optimizer prunes unused inputs.
    try:
        return list(session.run(None, {name: feeds[name] for name in feeds if name in kept}))
    except Exception as error:
        plain = {**options, "opt": "none"}
        raise _classify(error, lambda: _session(model, plain).run(None, feeds)) from error


def switches(model: str, options: Options) -> list[str]:
    names = _enabled(_fusions(options))
    # Most fusions build on these, so turning one off would hide another's fault.
    basics = ["skip_layer_norm", "gelu", "layer_norm", "shape_inference"]
    return sorted(names, key=lambda name: basics.index(name) if name in basics else -1)


def switch_off(options: Options, names: list[str]) -> Options:
    return {**options, "disable": "+".join(dict.fromkeys([*_disabled(options), *names]))}


def workaround(options: Options, names: list[str]) -> str:
    arguments = _arguments(options)
    written = "".join(f", {key}={value!r}" for key, value in arguments.items())
    return "\n".join(
        [
            "from onnxruntime.transformers import optimizer",
            f"fusions = optimizer.FusionOptions({arguments['model_type']!r})",
            *(f"fusions.enable_{name} = False" for name in _disabled(switch_off(options, names))),
            f"optimized = optimizer.optimize_model(model{written}, optimization_options=fusions)",
        ]
    )


def inspect(model: str, options: Options) -> dict[str, bytes]:
    return {"optimized.onnx": _optimize(model, options).model.SerializeToString()}


def _import() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


def _optimizer() -> Any:
    _import()
    from onnxruntime.transformers import optimizer

    return optimizer


def _choice(options: Options, key: str, allowed: list[str]) -> str:
    """The option's value, or the first allowed one."""
    value = options.get(key, allowed[0]).lower()
    if value not in allowed:
        raise ValueError(f"{key}={options[key]} is unknown: use one of {', '.join(allowed)}")
    return value


def _arguments(options: Options) -> dict[str, Any]:
    """The keyword arguments of `optimize_model`."""
    model_types = list(dict.fromkeys(["bert", *_optimizer().MODEL_TYPES]))
    arguments: dict[str, Any] = {"model_type": _choice(options, "model_type", model_types)}
    if "opt_level" in options:
        arguments["opt_level"] = int(_choice(options, "opt_level", ["0", "1", "2", "99"]))
    if _choice(options, "use_gpu", ["false", "true", "0", "1"]) in ("true", "1"):
        arguments["use_gpu"] = True
    for key in ("num_heads", "hidden_size"):
        if key in options:
            if not options[key].isdecimal():
                raise ValueError(f"{key}={options[key]} is not a whole number: use 0 to detect it")
            arguments[key] = int(options[key])
    return arguments


def _disabled(options: Options) -> list[str]:
    names = re.findall(r"[^,;+\s]+", options.get("disable", ""))
    return [name.removeprefix("enable_") for name in names]


def _enabled(fusions: Any) -> list[str]:
    flags = vars(fusions).items()
    return [key.removeprefix("enable_") for key, on in flags if key.startswith("enable_") and on]


def _fusions(options: Options) -> Any:
    fusions = _optimizer().FusionOptions(_arguments(options)["model_type"])
    allowed = _enabled(fusions)
    for name in _disabled(options):
        if not hasattr(fusions, f"enable_{name}"):
            raise ValueError(f"disable={name} is no fusion: use any of {', '.join(allowed)}")
        setattr(fusions, f"enable_{name}", False)
    return fusions


def _provider(options: Options) -> str:
    if not _arguments(options).get("use_gpu"):
        return "CPUExecutionProvider"
    for name in GPU_PROVIDERS:
        if name in _import().get_available_providers():
            return name
    raise ValueError(
        "use_gpu= needs a GPU build of ONNX Runtime: install onnxruntime-gpu, or use use_gpu=false"
    )


@contextlib.contextmanager
def _without_torch(amd: bool) -> Iterator[None]:
    """The optimizer imports torch only to ask whether the GPU is AMD's."""
    stand_in = types.ModuleType("torch")
    vars(stand_in)["version"] = types.SimpleNamespace(hip="yes" if amd else None)
    sys.modules.setdefault("torch", stand_in)
    try:
        yield
    finally:
        if sys.modules["torch"] is stand_in:
            del sys.modules["torch"]


def _with_attributes_inline(model: str) -> str:
    """The optimizer loses a Constant's external data, unless an initializer has some too."""
    import onnx

    proto = onnx.load(model, load_external_data=False)
    if any(tensor.data_location for tensor in proto.graph.initializer):
        return model
    nodes = [*proto.graph.node, *(node for each in proto.functions for node in each.node)]
    for node in nodes:  # it grows by the nodes of bodies
        for attribute in node.attribute:
            nodes += attribute.g.node
            if attribute.t.data_location:
                onnx.save(onnx.load(model), "given.onnx")
                return "given.onnx"
    return model


def _optimize(model: str, options: Options) -> Any:
    arguments = {**_arguments(options), "optimization_options": _fusions(options)}
    _import().set_default_logger_severity(4)
    logging.disable(logging.WARNING)  # It warns of every pattern that does not match.
    try:
        with _without_torch(amd=_provider(options) in GPU_PROVIDERS[1:]):
            return _optimizer().optimize_model(_with_attributes_inline(model), **arguments)
    finally:
        logging.disable(logging.NOTSET)


@functools.cache
def _session_class() -> Any:
    # After an error, InferenceSession retries on the CPU. Older releases have no argument for it.
    never = property(lambda self: False, lambda self, value: None)
    return type("Session", (_import().InferenceSession,), {"_enable_fallback": never})


def _session(model: str, options: Options) -> Any:
    ort, provider = _import(), _provider(options)
    settings = ort.SessionOptions()
    level = LEVELS[_choice(options, "opt", list(LEVELS))]
    settings.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    settings.intra_op_num_threads = 1
    settings.log_severity_level = 4  # Errors arrive as exceptions.
    session = _session_class()(model, settings, [provider])
    if provider not in session.get_providers():
        raise RuntimeError(f"{provider} could not start: check its drivers and libraries")
    return session


def _classify(error: Exception, unoptimized: Callable[[], object]) -> Exception:
    message = NOISE.sub("", str(error)).strip()
    if LIMITS.search(message):
        # A missing kernel is no limit where the optimizer made the node that needs it.
        try:
            unoptimized()
        except Exception:
            return NotImplementedError(message)
    if type(error).__module__.startswith("onnxruntime"):
        return RuntimeError(message)
    # A Python exception says little ("list index out of range") without the fusion that raised it.
    fusion, trace = "", error.__traceback__
    while trace:
        if (name := type(trace.tb_frame.f_locals.get("self")).__name__).startswith("Fusion"):
            fusion = f"{name}: "
        trace = trace.tb_next
    return RuntimeError(f"{fusion}{type(error).__name__}: {message}")
