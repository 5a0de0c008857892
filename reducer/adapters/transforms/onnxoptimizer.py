"""ONNX Optimizer, with its default passes."""

from typing import Any

Options = dict[str, str]

INSTALL = "pip install onnxoptimizer"
OPTIONS = {"disable": "passes to leave out"}


def preload() -> None:
    _import()


def version(options: Options) -> str:
    return str(_import().__version__)


def transform(model: Any, options: Options) -> Any:
    off = options.get("disable", "").split()
    passes = _import().get_fuse_and_elimination_passes()
    return _import().optimize(model, [name for name in passes if name not in off])


def switches(options: Options) -> list[str]:
    # A clean-up often cures a failure only by denying a fusion its pattern.
    passes = _import().get_fuse_and_elimination_passes()
    return sorted(passes, key=lambda name: not name.startswith("fuse"))


def code(options: Options) -> str:
    if not (off := options.get("disable", "").split()):
        return "import onnxoptimizer\nmodel = onnxoptimizer.optimize(model)"
    return (
        "import onnxoptimizer\n"
        "passes = onnxoptimizer.get_fuse_and_elimination_passes()\n"
        f"model = onnxoptimizer.optimize(model, [p for p in passes if p not in {off!r}])"
    )


def _import() -> Any:
    import onnxoptimizer

    return onnxoptimizer
