"""ONNX Simplifier."""

from typing import Any

Options = dict[str, str]

INSTALL = "pip install onnxsim"
OPTIONS = {"disable": "optimizers to skip, constant_folding or shape_inference"}

STEPS = ("constant_folding", "shape_inference")


def preload() -> None:
    _import()


def version(options: Options) -> str:
    return str(_import().__version__)


def transform(model: Any, options: Options) -> Any:
    return _import().simplify(model, **_arguments(options))[0]


def switches(options: Options) -> list[str]:
    names = _import().onnxsim_cpp2py_export._list_optimizers()
    # A clean-up often cures a failure only by denying a fusion its pattern.
    return [*sorted(names, key=lambda name: not name.startswith("fuse")), *STEPS]


def code(options: Options) -> str:
    written = "".join(f", {key}={value!r}" for key, value in _arguments(options).items())
    return f"import onnxsim\nmodel = onnxsim.simplify(model{written})[0]"


def _import() -> Any:
    import onnxsim

    return onnxsim


def _arguments(options: Options) -> dict[str, Any]:
    off = options.get("disable", "").split()
    arguments: dict[str, Any] = {f"skip_{name}": True for name in off if name in STEPS}
    if optimizers := [name for name in off if name not in STEPS]:
        arguments["skipped_optimizers"] = optimizers
    return arguments
