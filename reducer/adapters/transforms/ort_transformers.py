"""ONNX Runtime's transformers optimizer."""

import contextlib
import logging
import os
import sys
import types
from collections.abc import Iterator
from typing import Any

Options = dict[str, str]

INSTALL = "pip install onnx sympy, beside any build of ONNX Runtime"
OPTIONS = {
    "opt_level": "ONNX Runtime's level before the fusions: 0, 1, 2 or 99 (default: the type's)",
    "model_type": "the family of fusions, such as bert (default), gpt2 or t5",
    "num_heads": "attention heads (default 0: detect)",
    "hidden_size": "hidden size (default 0: detect)",
    "use_gpu": "optimize for a GPU: true or false (default)",
    "disable": "fusions to turn off, such as layer_norm",
}

AMD_PROVIDERS = ("MIGraphXExecutionProvider", "ROCMExecutionProvider")
LARGE_BYTES = 2**30


def preload() -> None:
    _optimizer()
    import onnx.defs

    onnx.defs.has("Add")  # the first call registers every schema


def version(options: Options) -> str:
    _fusions(options)
    available = set(_import().get_available_providers())
    has_gpu = available & {"CUDAExecutionProvider", *AMD_PROVIDERS}
    if _arguments(options).get("use_gpu") and not has_gpu:
        raise ValueError(
            "use_gpu= needs a GPU build of ONNX Runtime: install onnxruntime-gpu, or use "
            "use_gpu=false"
        )
    return str(_import().__version__)


def transform(model: Any, options: Options) -> Any:
    import onnx

    arguments = {**_arguments(options), "optimization_options": _fusions(options)}
    large = sum(tensor.ByteSize() for tensor in model.graph.initializer) > LARGE_BYTES
    onnx.save(model, "given.onnx", save_as_external_data=large)  # earlier releases take only a path
    _import().set_default_logger_severity(4)
    logging.disable(logging.WARNING)  # It warns of every pattern that does not match.
    with _without_torch(amd=not set(AMD_PROVIDERS).isdisjoint(_import().get_available_providers())):
        optimized = _optimizer().optimize_model("given.onnx", **arguments)
    optimized.save_model_to_file("optimized.onnx", use_external_data_format=large)
    return "optimized.onnx"


def switches(options: Options) -> list[str]:
    names = _enabled(_fusions({**options, "disable": ""}))
    # Most fusions build on these, so turning one off would hide another's fault.
    basics = ["skip_layer_norm", "gelu", "layer_norm", "shape_inference"]
    return sorted(names, key=lambda name: basics.index(name) if name in basics else -1)


def code(options: Options) -> str:
    arguments = _arguments(options)
    written = "".join(f", {key}={value!r}" for key, value in arguments.items())
    return "\n".join(
        [
            "import onnx",
            "from onnxruntime.transformers import optimizer",
            f"fusions = optimizer.FusionOptions({arguments['model_type']!r})",
            *(f"fusions.enable_{name} = False" for name in _disabled(options)),
            "onnx.save(model, 'given.onnx')",  # it cannot take every model from memory
            f"optimized = optimizer.optimize_model('given.onnx'{written}, "
            "optimization_options=fusions)",
            "model = optimized.model",
        ]
    )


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
    return [name.removeprefix("enable_") for name in options.get("disable", "").split()]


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
