"""ONNX Script's optimizer, which PyTorch's exporter runs."""

from typing import Any
from unittest import mock

Options = dict[str, str]

INSTALL = "pip install onnxscript"
OPTIONS = {"disable": "rewrite rules to leave out, onnx_shape_inference or inline"}

STEPS = ("onnx_shape_inference", "inline")
RULES = "_DEFAULT_REWRITE_RULES"  # `optimize` has no argument for them


def preload() -> None:
    _import()


def version(options: Options) -> str:
    return str(_import().__version__)


def transform(model: Any, options: Options) -> Any:
    onnxscript, off = _import(), options.get("disable", "").split()
    rules = tuple(rule for rule in _rules() if rule.name not in off)
    with mock.patch.object(onnxscript.rewriter, RULES, rules, create=True):
        return onnxscript.optimizer.optimize(model, **{n: False for n in off if n in STEPS})


def switches(options: Options) -> list[str]:
    names = (rule.name for rule in _rules())
    return [*dict.fromkeys(name for name in names if name and name.isidentifier()), *STEPS]


def code(options: Options) -> str:
    off, lines = options.get("disable", "").split(), ["import onnxscript.optimizer"]
    if rules := [name for name in off if name not in STEPS]:
        lines.append(f"rules = onnxscript.rewriter.{RULES}")
        lines.append(f"onnxscript.rewriter.{RULES} = [r for r in rules if r.name not in {rules!r}]")
    written = "".join(f", {name}=False" for name in off if name in STEPS)
    return "\n".join([*lines, f"model = onnxscript.optimizer.optimize(model{written})"])


def _import() -> Any:
    import onnxscript.optimizer
    import onnxscript.rewriter

    return onnxscript


def _rules() -> Any:
    return getattr(_import().rewriter, RULES, ())
