"""Apache TVM, through its Relax frontend and virtual machine."""

import contextlib
import io
import re
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

Options = dict[str, str]

INSTALL = "pip install apache-tvm onnx"
OPTIONS = {
    "target": "a target's name or JSON description, such as llvm (default) or cuda",
    "pipeline": "default, or zero to fold constants and fuse operators first",
    "disable": "passes to turn off, separated by , ; or +",
}
CONSTANT_SHAPES = True

PIPELINES = ("default", "zero")
# The passes that only optimize, the most specific first. The others lower, and cannot be left out.
FUSING = ("FoldConstant", "FuseOps")
OPTIONAL = (
    *FUSING, "RewriteDataflowReshape", "StaticPlanBlockMemory", "tirx.NarrowDataType",
    "s_tir.LoopPartition", "tirx.VectorizeLoop", "s_tir.HoistIfThenElse", "tirx.UnrollLoop",
    "s_tir.RenormalizeSplitPattern", "s_tir.RewriteUnsafeSelect", "tirx.CommonSubexprElim",
    "tirx.StorageRewrite", "s_tir.CompactBufferAllocation", "s_tir.StmtSimplify",
    "tirx.StmtSimplify", "tirx.RemoveNoOp",
)  # fmt: skip
# TVM states its limits through many classes of exception.
LIMITS = re.compile(
    r"(?i)unsupported|not (\w+ )?(supported|implemented)|(doesn't|does not|do not|only) support|"
    r"only .* supported|(must|to) be (a )?(constant|static)|requires? (a )?(constant|static)|"
    r"cannot be legalized|CodeGenVM cannot|new shape to be Shape"
)


class Compiled(NamedTuple):
    machine: Any
    device: Any
    inputs: list[str]
    outputs: int


def version(options: Options) -> str:
    import tvm
    import tvm.relax.frontend.onnx

    _pipeline(options)
    if unknown := [name for name in _disabled(options) if name not in OPTIONAL]:
        raise ValueError(f"disable={unknown[0]} is unknown: use any of {', '.join(OPTIONAL)}")
    if not _device(_target(options)).exist:
        raise ValueError(f"target={options['target']} has no device here: use target=llvm")
    return str(tvm.__version__)


def compile(model: str, options: Options) -> Compiled:
    import onnx
    import tvm

    proto = onnx.load(model)
    graph = proto.graph
    for value in (*graph.input, *graph.output):
        if value.type.WhichOneof("value") not in (None, "tensor_type"):
            raise NotImplementedError("inputs and outputs that are not tensors")
        name = onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type).lower()
        if re.fullmatch(r"string|complex.*|float[46]e.*|u?int[24]", name):
            raise NotImplementedError(f"inputs and outputs of type {name}")
    target = _target(options)
    with _classified(), _passes(options):
        *_, (_, module) = _stages(proto, options)
        machine = tvm.relax.VirtualMachine(tvm.compile(module, target=target), _device(target))
    # TVM renames the inputs, so they are fed by position.
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value.name for value in graph.input if value.name not in constants]
    return Compiled(machine, _device(target), inputs, len(graph.output))


def run(compiled: Compiled, feeds: dict[str, Any]) -> list[Any]:
    import tvm

    arrays = [np.asarray(feeds[name], order="C") for name in compiled.inputs]
    with _classified():
        result = compiled.machine["main"](*(tvm.runtime.tensor(a, compiled.device) for a in arrays))
    return [_to_numpy(value) for value in ([result] if compiled.outputs == 1 else result)]


def switches(model: str, options: Options) -> list[str]:
    idle = [*_disabled(options), *(() if _pipeline(options) == "zero" else FUSING)]
    return [name for name in OPTIONAL if name not in idle]


def switch_off(options: Options, names: list[str]) -> Options:
    return {**options, "disable": "+".join([*_disabled(options), *names])}


def workaround(options: Options, names: list[str]) -> str:
    disabled = _disabled(switch_off(options, names))
    return f"with tvm.transform.PassContext(disabled_pass={disabled!r}):\n    ...  # build here"


def inspect(model: str, options: Options) -> dict[str, str]:
    import onnx
    import tvm

    files = {}
    # The stages before a failure are still worth reading.
    with contextlib.suppress(RuntimeError), _classified(), _passes(options):
        for name, module in _stages(onnx.load(model), options):
            files[f"relax.{name}.txt"] = module.script()
        files["relax.legalized.txt"] = tvm.relax.transform.LegalizeOps()(module).script()
    return files


def _disabled(options: Options) -> list[str]:
    return re.findall(r"[^,;+\s]+", options.get("disable", ""))


def _passes(options: Options) -> Any:
    import tvm

    return tvm.transform.PassContext(disabled_pass=_disabled(options))


def _pipeline(options: Options) -> str:
    name = options.get("pipeline", "default")
    if name not in PIPELINES:
        raise ValueError(f"pipeline={name} is unknown: use one of {', '.join(PIPELINES)}")
    return name


def _target(options: Options) -> Any:
    import tvm

    try:
        return tvm.target.Target(options.get("target", "llvm"))
    except Exception as error:
        kinds = ", ".join(sorted(map(str, tvm.target.Target.list_kinds())))
        raise ValueError(
            f"target={options.get('target')} is unknown: use one of {kinds}, or JSON\n{error}"
        ) from error


def _device(target: Any) -> Any:
    import tvm

    return tvm.device(target.get_target_device_type(), 0)


def _stages(proto: Any, options: Options) -> Iterator[tuple[str, Any]]:
    """The module after each step that comes before `tvm.compile`."""
    from tvm import relax
    from tvm.relax.frontend.onnx import from_onnx

    module = relax.transform.DecomposeOpsForInference()(from_onnx(proto))
    yield "imported", module
    if _pipeline(options) == "zero":
        with _target(options):
            module = relax.get_pipeline("zero")(module)
        yield "fused", module


@contextlib.contextmanager
def _classified() -> Iterator[None]:
    """Tell limits from errors, and name the operator that was being imported."""
    try:
        # The importer prints whole tensors, and warns of each name that it changes.
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except Exception as error:
        operator, trace = "", error.__traceback__
        while trace:
            if trace.tb_frame.f_code.co_name == "_convert_operator":
                operator = f"{trace.tb_frame.f_locals.get('op_name')}: "
            trace = trace.tb_next
        reason = re.sub(
            r'ir\.Op\(.*?name="([^"]+)".*?support_level=\d+\)', r"\1", str(error).strip()
        )
        if call := re.search(r"Offending call:\s*([\w.]+)", reason):
            operator = f"{call[1]}: "
        if isinstance(error, NotImplementedError) or LIMITS.search(reason):
            raise NotImplementedError(operator + reason) from error
        raise RuntimeError(f"{operator}{type(error).__name__}: {reason}") from error


def _to_numpy(value: Any) -> Any:
    if hasattr(value, "numpy"):
        return value.numpy()
    # Shapes, and elements taken from them, are not tensors.
    return np.array(value if isinstance(value, int | float) else list(value), dtype=np.int64)
