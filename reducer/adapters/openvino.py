"""OpenVINO, at the precision that the device chooses unless told otherwise."""

import contextlib
import functools
import json
import mmap
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Options = dict[str, str]

INSTALL = "pip install openvino"
OPTIONS = {
    "device": "device, such as CPU (default), GPU or NPU",
    "precision": "native (default) for the device's own choice, or a hint: f32, f16 or bf16",
    "config.": "a property of the device, such as config.INFERENCE_NUM_THREADS=1",
}

PRECISIONS = ("f32", "f16", "bf16", "native")
FULL_PRECISION = "precision=f32"
# The wheels cannot turn off single passes. These properties of the CPU each end a family of them.
SWITCHES = ("config.SNIPPETS_MODE=DISABLE", "config.LP_TRANSFORMS_MODE=NO")
# Types that Python sees as packed or reinterpreted bytes.
RAW_TYPES = re.compile(r"f8.*|f4.*|nf4|[iu][1-6]")
LIMITS = re.compile(
    r"(?i)no conversion rule|unsupported|not supported|(doesn't|does not) support|"
    r"not implemented|supports only|only \w+ (is|are) supported"
)
# Lines that say only where OpenVINO's sources passed an exception on.
NOISE = re.compile(r"(Exception from|Check '.*' failed at) \S+:\d+:?|\w+ API failed with \w+:?")


class Compiled(NamedTuple):
    request: Any
    model: Any
    narrows: bool


def preload() -> None:
    _core().get_property("CPU", "FULL_DEVICE_NAME")  # loads the plug-in, and starts no thread


def version(options: Options) -> str:
    device, config = _device(options), _config(options)
    if device != "CPU" or options.keys() - {"device"}:
        _check(device, config)
    return str(_import().get_version())


def compile(model: str, options: Options) -> Compiled:
    try:
        compiled = _core().compile_model(_read(model), _device(options), _config(options))
        request = compiled.create_infer_request()
    except Exception as error:
        raise _classify(error) from error
    for port in (*compiled.inputs, *compiled.outputs):
        if RAW_TYPES.fullmatch(name := port.get_element_type().get_type_name()):
            raise NotImplementedError(f"inputs and outputs of type {name}")
    return Compiled(request, compiled, narrows=_device(options) == "CPU")


def run(compiled: Compiled, feeds: dict[str, Any]) -> list[Any]:
    request = compiled.request
    if not all(isinstance(value, np.ndarray | np.generic) for value in feeds.values()):
        raise NotImplementedError("inputs that are sequences or optionals")
    tensors = {}
    for index, name in enumerate(_input_names(compiled.model.inputs, list(feeds))):
        array = np.asarray(feeds[name])
        if compiled.narrows:
            _refuse_wide_values(array)
        tensors[index] = _tensor(array)
    try:
        request.infer(tensors)
    except Exception as error:
        raise _classify(error) from error
    return [_array(request.get_output_tensor(i)) for i in range(len(compiled.model.outputs))]


def caveats(model: str, options: Options) -> list[str]:
    """What the CPU plug-in computes otherwise than ONNX says, whatever the precision."""
    if _device(options) != "CPU":
        return []
    try:
        operations = _read(model).get_ops()
    except RuntimeError:
        return []
    sums = (op for op in operations if op.get_type_name() in ("Add", "Subtract", "Multiply"))
    if any(op.get_output_element_type(0).get_type_name() in ("u8", "i8") for op in sums):
        return ["OpenVINO's 8-bit arithmetic saturates instead of wrapping around."]
    return []


def lower_precision(model: str, options: Options) -> dict[str, str]:
    hint = "INFERENCE_PRECISION_HINT"
    chosen = _config(options).get(hint) or _core().get_property(_device(options), hint).to_string()
    found = {} if chosen == "f32" else {FULL_PRECISION: f"OpenVINO computes in {chosen} here"}
    group_size = "DYNAMIC_QUANTIZATION_GROUP_SIZE"
    supported = _core().get_property(_device(options), "SUPPORTED_PROPERTIES")
    if group_size in supported and group_size not in _config(options) and _is_quantized(model):
        found[f"config.{group_size}=0"] = (
            "OpenVINO rounds the other operand of a MatMul with quantized weights to 8 bits too"
        )
    return found


def _is_quantized(model: str) -> bool:
    """Its operators' names stand in the file as they are."""
    with open(model, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(name) >= 0 for name in (b"DequantizeLinear", b"MatMulNBits"))


def switches(model: str, options: Options) -> list[str]:
    unset = [name for name in SWITCHES if name.partition("=")[0] not in options]
    return unset if _device(options) == "CPU" else []


def switch_off(options: Options, names: list[str]) -> Options:
    return {**options, **dict(name.split("=") for name in names)}


def workaround(options: Options, names: list[str]) -> str:
    config = _config(switch_off(options, names))
    config.pop("ENABLE_CPU_PINNING", None)
    return f"openvino.compile_model(model, {_device(options)!r}, {json.dumps(config)})"


def kernels(model: str, options: Options) -> list[str]:
    operations = compile(model, options).model.get_runtime_model().get_ordered_ops()
    kinds = (each.get_rt_info()["layerType"].astype(str) for each in operations)
    return [kind for kind in kinds if kind not in ("Input", "Output", "Const", "Reorder")]


def inspect(model: str, options: Options) -> dict[str, str]:
    graphs, files = {}, {}
    with contextlib.suppress(RuntimeError):  # The stage before a failure is still worth reading.
        graphs["openvino.xml"] = _read(model)
        graphs["openvino.runtime.xml"] = compile(model, options).model.get_runtime_model()
    with tempfile.TemporaryDirectory(dir=".") as folder:
        for name, graph in graphs.items():
            _import().serialize(graph, path := os.path.join(folder, name))
            files[name] = Path(path).read_text(encoding="utf-8", errors="replace")
    return files


@functools.cache
def _import() -> Any:
    # The import itself would send an event. Without the telemetry package it uses a stub.
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    modules: dict[str, Any] = sys.modules
    modules.setdefault("openvino_telemetry", None)
    modules.setdefault("openvino.tools.ovc", None)  # an optional converter, and half of the import
    import openvino

    return openvino


@functools.cache
def _core() -> Any:
    return _import().Core()


def _read(model: str) -> Any:
    return _core().read_model(model)


def _device(options: Options) -> str:
    return options.get("device", "CPU").upper()


def _config(options: Options) -> Options:
    precision = options.get("precision", "native")
    if precision not in PRECISIONS:
        raise ValueError(f"precision={precision} is unknown: use one of {', '.join(PRECISIONS)}")
    config = {} if precision == "native" else {"INFERENCE_PRECISION_HINT": precision}
    if _device(options) == "CPU":  # or processes side by side would all take the first cores
        config["ENABLE_CPU_PINNING"] = "NO"
    return config | {k.partition(".")[2]: v for k, v in options.items() if k.startswith("config.")}


def _check(device: str, config: Options) -> None:
    """Compile an empty model, so that a bad option is never taken for the user's failure."""
    ov, available = _import(), _core().available_devices
    if not {device, f"{device}.0"} & {*available} and ":" not in device and device != "AUTO":
        raise ValueError(f"device={device} is not here: use one of {', '.join(available)}")
    x = ov.op.Parameter(ov.Type.f32, ov.Shape([1]))
    try:
        _core().compile_model(ov.Model([x], [x]), device, config)
    except RuntimeError as error:
        known = _core().get_property(device.partition(":")[0], "SUPPORTED_PROPERTIES")
        writable = ", ".join(name for name, access in known.items() if access == "RW")
        reason = str(_classify(error)).splitlines()[0]
        raise ValueError(f"{device} refuses these options: {reason} It has {writable}") from error


def _input_names(ports: list[Any], fed: list[str]) -> list[str]:
    """Some releases drop unused inputs, and a Dropout gives its input the name of its result."""
    names = [next((name for name in port.get_names() if name in fed), "") for port in ports]
    spare = [name for name in fed if name not in names]
    if "" in names and names.count("") != len(spare):
        raise NotImplementedError("inputs that OpenVINO renames, beside others that it drops")
    return [name or spare.pop(0) for name in names]


def _refuse_wide_values(array: Any) -> None:
    """The CPU plug-in narrows these types without a word."""
    narrow = {"int64": "int32", "uint64": "int32", "uint32": "int32", "float64": "float32"}
    if array.dtype.name in narrow:
        with np.errstate(all="ignore"):
            kept = array.astype(narrow[array.dtype.name])
        lost = np.isinf(kept) != np.isinf(array) if array.dtype.kind == "f" else kept != array
        if lost.any():
            raise NotImplementedError(f"{array.dtype} inputs beyond the range of {kept.dtype}")


def _tensor(array: Any) -> Any:
    ov = _import()
    if array.dtype.kind == "O":
        return ov.Tensor(array.astype(str))
    if array.dtype.name != "bfloat16":
        return array
    tensor = ov.Tensor(ov.Type.bf16, ov.Shape(list(array.shape)))
    tensor.data.view(np.uint16)[...] = array.view(np.uint16)
    return tensor


def _array(tensor: Any) -> Any:
    kind = tensor.get_element_type().get_type_name()
    if kind == "string":
        return tensor.str_data.astype(object)
    if kind == "bf16":
        import ml_dtypes

        return tensor.data.view(ml_dtypes.bfloat16).copy()
    return tensor.data.copy()  # The next run reuses the buffer.


def _classify(error: Exception) -> Exception:
    text = str(error)
    lines = [line.strip(" -") for line in NOISE.sub("", text).splitlines()]
    reason = " ".join(line for line in lines if line)
    if missing := re.search(r"No conversion rule found for operations: .*", text):
        reason = missing[0]
    # The first line must not change with the other failures, or with the node's operands.
    reason = re.sub(r"^.*? detailed log: | Summary: .*|While validating .*?': ", "", reason)
    return (NotImplementedError if LIMITS.search(reason) else RuntimeError)(f"{reason}\n{text}")
