"""How each backend's own documentation compiles and runs a model, as lines of a snippet."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnx import TensorProto

from reducer.adapters import ort
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.report.snippet.literals import INDENT, literal

Options = Mapping[str, str]
Device = Mapping[str, Any]


@dataclass(frozen=True)
class Call:
    imports: Sequence[str]
    compile: Sequence[str]
    """Statements that start from the ModelProto `model`."""
    run: Sequence[str]
    """Statements that start from the dict `feeds`, and leave one output in `actual`."""
    setup: Sequence[str] = ()
    """Statements that a process may run only once."""


def _ort(options: Options, device: Device, case: Case, output: int) -> Call:
    settings = []
    if options.get("opt", "all") != "all":
        level = f"onnxruntime.GraphOptimizationLevel.{ort.LEVELS[options['opt']]}"
        settings.append(f"options.graph_optimization_level = {level}")
    if "threads" in options:
        settings.append(f"options.intra_op_num_threads = {int(options['threads'])}")
    settings += [
        f"options.add_session_config_entry{literal((key, value))}"
        for key, value in options.items()
        if key.startswith(ort.CONFIG_PREFIXES)
    ]
    arguments = ["model.SerializeToString()", *["options"] * bool(settings)]
    if device:
        arguments.append(f"providers={device['providers']}")
    if disabled := ort.disabled(dict(options)):
        arguments.append(f"disabled_optimizers={literal(disabled)}")
    lines = [
        *["options = onnxruntime.SessionOptions()"] * bool(settings),
        *settings,
        f"session = onnxruntime.InferenceSession({', '.join(arguments)})",
    ]
    if device:  # or the script would pass, on the CPU, for a reader whose device does not start
        lines += [
            f"if session.get_providers()[0] != {literal(device['first'])}:",
            INDENT + 'raise RuntimeError("ONNX Runtime fell back to another provider")',
            "session.disable_fallback()",
        ]
    imports = [f"import {module}" for module in ("onnxruntime", *device.get("imports", ()))]
    name = literal(case.output_names[output])  # a transform may reorder the outputs
    run = f"actual = session.run([{name}], feeds)[0]"
    return Call(imports, lines, [run], device.get("lines", ()))


def _onnx_reference(options: Options, device: Device, case: Case, output: int) -> Call:
    return Call(
        ["import onnx.reference"],
        ["evaluator = onnx.reference.ReferenceEvaluator(model)"],
        [f"actual = evaluator.run(None, feeds)[{output}]"],
    )


def _openvino(options: Options, device: Device, case: Case, output: int) -> Call:
    precision = options.get("precision", "native")
    config = {} if precision == "native" else {"INFERENCE_PRECISION_HINT": precision}
    config |= _under("config.", options)
    where = [literal(each) for each in (options.get("device", "CPU").upper(), config) if each]
    lines = [
        "core = openvino.Core()",
        "read = core.read_model(io.BytesIO(model.SerializeToString()))",
        f"compiled = core.compile_model(read, {', '.join(where)})",
    ]
    return Call(["import io", "import openvino"], lines, [f"actual = compiled(feeds)[{output}]"])


def _tract(options: Options, device: Device, case: Case, output: int) -> Call:
    lines = [
        "with tempfile.TemporaryDirectory() as folder:",
        INDENT + 'onnx.save(model, f"{folder}/model.onnx")',
        INDENT + 'loaded = tract.onnx().load(f"{folder}/model.onnx")',
    ]
    for at, info in enumerate(walk.fed_inputs(case.model.graph)):
        declared, tensor = info.type.tensor_type, case.inputs[info.name]
        known = declared.HasField("shape") and all(
            d.WhichOneof("value") for d in declared.shape.dim
        )
        if isinstance(tensor, TensorProto) and (not known or info.name in case.output_names):
            dtype = case.store.get(tensor).dtype
            kind = "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"
            fact = ",".join([*map(str, tensor.dims), kind])
            lines.append(f"loaded.set_input_fact({at}, {literal(fact)})")
    lines.append("runnable = loaded.into_model().into_runnable()")
    whole = ".convert_to(tract.DatumType.I64)" * _may_be_a_shape(case, output)
    run = f"actual = runnable.run(list(feeds.values()))[{output}]{whole}.to_numpy()"
    return Call(["import tract"], lines, [run])


def _tvm(options: Options, device: Device, case: Case, output: int) -> Call:
    lines = [
        f"target = tvm.target.Target({literal(options.get('target', 'llvm'))})",
        "device = tvm.device(target.get_target_device_type(), 0)",
        "module = tvm.relax.transform.DecomposeOpsForInference()(from_onnx(model))",
    ]
    if options.get("pipeline") == "zero":
        lines += ["with target:", INDENT + 'module = tvm.relax.get_pipeline("zero")(module)']
    lines.append("machine = tvm.relax.VirtualMachine(tvm.compile(module, target=target), device)")
    if disabled := ort.disabled(dict(options)):  # both adapters spell the list alike
        context = f"with tvm.transform.PassContext(disabled_pass={literal(disabled)}):"
        lines[2:] = [context, *(INDENT + line for line in lines[2:])]
    which = f"[{output}]" * (len(case.output_names) > 1)
    run = [
        "tensors = [tvm.runtime.tensor(x, device) for x in feeds.values()]",
        f'result = machine["main"](*tensors){which}',
        'actual = np.array(result.numpy() if hasattr(result, "numpy") else result)'
        if _may_be_a_shape(case, output)
        else "actual = result.numpy()",
    ]
    return Call(["import tvm", "from tvm.relax.frontend.onnx import from_onnx"], lines, run)


def _may_be_a_shape(case: Case, output: int) -> bool:
    """Compilers keep such a value as symbolic integers, and not as a tensor."""
    return bool(case.model.graph.output[output].type.tensor_type.elem_type == TensorProto.INT64)


def _under(prefix: str, options: Options) -> dict[str, str]:
    return {k.removeprefix(prefix): value for k, value in options.items() if k.startswith(prefix)}


CALLS: dict[str, Callable[[Options, Device, Case, int], Call]] = {
    "ort": _ort,
    "onnx-reference": _onnx_reference,
    "openvino": _openvino,
    "tract": _tract,
    "tvm": _tvm,
}
"""Maintainers of the other backends work with commands, which the result has in `backend/`."""
