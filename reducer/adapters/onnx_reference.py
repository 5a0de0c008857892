"""The NumPy evaluator that ships with onnx, with its known faults put right."""

import functools
import math
import re
from typing import Any

import numpy as np

Options = dict[str, str]

INSTALL = "pip install onnx"
OPTIONS: dict[str, str] = {}


def preload() -> None:
    import onnx.reference.ops

    onnx.reference.ops.load_op("", "Identity")  # the first one registers all


def version(options: Options) -> str:
    import onnx.reference.ops

    return str(onnx.__version__)


def compile(model: str, options: Options) -> Any:
    import onnx

    proto = onnx.load(model)
    for opset in proto.opset_import:
        if opset.domain == "ai.onnx":
            opset.domain = ""
    default_opset = next((opset.version for opset in proto.opset_import if not opset.domain), 0)
    try:
        return _evaluator_class(default_opset)(proto)
    except Exception as error:
        raise _classify(error) from error


def run(compiled: Any, feeds: dict[str, Any]) -> list[Any]:
    try:
        with np.errstate(all="ignore"):
            return [_plain(value) for value in compiled.run(None, feeds)]
    except Exception as error:
        raise _classify(error) from error


def _plain(value: Any) -> Any:
    """The contract's form of a value: the evaluator also yields scalars and NumPy strings."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, dict):
        return value
    array = np.asarray(value)
    return array.astype(object) if array.dtype.kind == "U" else array


def _classify(error: Exception) -> Exception:
    """Name the operator that was running, and the error that the evaluator wrapped."""
    from onnx.reference.op_run import OpRun

    operator = ""
    cause: BaseException = error
    while True:
        trace = cause.__traceback__
        while trace:
            if isinstance(op := trace.tb_frame.f_locals.get("self"), OpRun):
                operator = f"{op.onnx_node.op_type}: "
            trace = trace.tb_next
        if cause.__cause__ is None or isinstance(cause, NotImplementedError):
            break
        cause = cause.__cause__
    # The list of everything that is known follows the first sentence.
    reason = re.split(r", known functions| in\n|\. Did you recompile", str(cause))[0]
    lacking = isinstance(cause, NotImplementedError | ImportError) or "No implementation" in reason
    if lacking:
        return NotImplementedError(operator + reason)
    return RuntimeError(f"{operator}{type(cause).__name__}: {reason}")


@functools.cache
def _evaluator_class(opset: int) -> Any:
    """An evaluator that uses the corrected operators, in bodies and functions too."""
    from onnx.reference import ReferenceEvaluator
    from onnx.reference.op_run import OpRun

    corrected: dict[str, dict[str, Any]] = {
        "Loop": {"_run": _loop, "need_context": lambda self: True},
        "Erf": {"_run": _erf},
        "Optional": {"_run": lambda self, value=None, **_: (value,)},
        "OptionalGetElement": {"_run": lambda self, value: (value,)},
        "OptionalHasElement": {"_run": lambda self, value=None: (np.array(value is not None),)},
    }
    for name in ("Optional", "OptionalGetElement"):
        corrected[name]["_check_and_fix_outputs"] = lambda self, outputs: outputs
    if opset < 19:
        corrected["DequantizeLinear"] = {"_run": _dequantize_linear}
    if opset < 13:
        corrected |= {name: {"_run": _softmax} for name in ("Softmax", "LogSoftmax", "Hardmax")}
    operators = [type(name, (OpRun,), members) for name, members in corrected.items()]

    def initialize(self: Any, *arguments: Any, **keywords: Any) -> None:
        ReferenceEvaluator.__init__(self, *arguments, **{**keywords, "new_ops": operators})

    return type("Evaluator", (ReferenceEvaluator,), {"__init__": initialize})


def _loop(op: Any, limit: Any = None, condition: Any = None, *state: Any, **keywords: Any) -> Any:
    """onnx's own Loop never starts without a condition, and misshapes its scan outputs."""
    body, carried = op.body, len(state)
    scans: list[list[Any]] = [[] for _ in body.output_names[1 + carried :]]
    keep_going = np.array(True) if condition is None else condition
    count = 0
    counted = condition is None and limit is not None  # A `for` loop ignores its body's condition.
    while (limit is None or count < limit) and (counted or keep_going):
        arguments = zip(body.input_names, [np.array(count), keep_going, *state], strict=True)
        feeds = {**(keywords.get("context") or {}), **dict(arguments)}
        keep_going, *results = body.run(None, feeds, attributes=keywords.get("attributes"))
        state = tuple(results[:carried])
        for scan, value in zip(scans, results[carried:], strict=True):
            scan.append(value)
        count += 1
    if scans and not count:
        raise NotImplementedError("scan outputs of a loop that never runs")
    return (*state, *(np.stack(scan) for scan in scans))


def _erf(op: Any, x: Any) -> Any:
    """onnx's own Erf rounds float64 to float32, and some releases fail on empty tensors."""
    return (np.vectorize(math.erf, otypes=[np.float64])(x).astype(x.dtype),)


def _dequantize_linear(op: Any, x: Any, scale: Any, zero: Any = None, **keywords: Any) -> Any:
    """onnx has this operator only from opset 19."""
    shape = [1] * x.ndim
    if scale.size > 1:
        shape[keywords["axis"]] = -1
    shifted = x.astype(np.int64) - (0 if zero is None else zero.reshape(shape))
    return (np.asarray(shifted.astype(scale.dtype) * scale.reshape(shape)),)


def _softmax(op: Any, x: Any, **_: Any) -> Any:
    """Before opset 13 these operators work on all axes from `axis` on, which onnx ignores."""
    if not x.size:
        return (x,)
    axis = next((a.i for a in op.onnx_node.attribute if a.name == "axis"), 1)
    rows = x.reshape(math.prod(x.shape[:axis]), -1)
    shifted = rows - rows.max(axis=1, keepdims=True)
    total = np.exp(shifted).sum(axis=1, keepdims=True)
    if op.onnx_node.op_type == "Softmax":
        result = np.exp(shifted) / total
    elif op.onnx_node.op_type == "LogSoftmax":
        result = shifted - np.log(total)
    else:
        result = np.arange(rows.shape[1]) == rows.argmax(axis=1)[:, None]
    return (result.astype(x.dtype).reshape(x.shape),)
