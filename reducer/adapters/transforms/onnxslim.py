"""OnnxSlim."""

import importlib
from typing import Any

Options = dict[str, str]

INSTALL = "pip install onnxslim"
OPTIONS = {"disable": "fusion patterns and optimizations to skip"}


def preload() -> None:
    switches({})


def version(options: Options) -> str:
    return str(importlib.import_module("onnxslim").__version__)


def transform(model: Any, options: Options) -> Any:
    return importlib.import_module("onnxslim").slim(model, **_arguments(options))


def switches(options: Options) -> list[str]:
    return [*_patterns(), *_optimizations()]


def code(options: Options) -> str:
    written = "".join(f", {key}={value!r}" for key, value in _arguments(options).items())
    return f"import onnxslim\nmodel = onnxslim.slim(model{written})"


def _patterns() -> list[str]:
    return list(importlib.import_module("onnxslim.core.optimization").get_fusion_patterns())


def _optimizations() -> list[str]:
    """Early releases cannot skip any. Each pattern is a part of `graph_fusion`."""
    settings = getattr(importlib.import_module("onnxslim.core"), "OptimizationSettings", None)
    return [name for name in settings.keys() if name != "graph_fusion"] if settings else []  # noqa: SIM118


def _arguments(options: Options) -> dict[str, Any]:
    off = options.get("disable", "").split()
    arguments = {
        "skip_fusion_patterns": [name for name in off if name in _patterns()],
        "skip_optimizations": [name for name in off if name in _optimizations()],
    }
    return {key: names for key, names in arguments.items() if names}
