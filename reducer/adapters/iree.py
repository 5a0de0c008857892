"""IREE: its ONNX importer, iree-compile as a child process, and its runtime."""

import functools
import re
import shlex
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Options = dict[str, str]

INSTALL = "pip install iree-base-compiler iree-base-runtime onnx"
OPTIONS = {
    "target": "target backend, such as llvm-cpu (default), vmvx, cuda or vulkan-spirv",
    "cpu": "processor for llvm-cpu: generic (default), host or one of LLVM's names",
    "device": "device to run on (default: the target's, local-sync on the CPU)",
    "flags": "more iree-compile flags, split as a shell would",
}
SLOW_COMPILE = True

DEVICES = {"cuda": "cuda", "rocm": "hip", "vulkan-spirv": "vulkan", "metal-spirv": "metal"}
KEEP_FLOAT64 = ("--iree-input-demote-f64-to-f32=false", "--iree-opt-demote-f64-to-f32=false")
SWITCHES = (
    "--iree-dispatch-creation-fuse-multi-use=false",
    "--iree-flow-fuse-multi-use=false",
    "--iree-llvmcpu-enable-ukernels=none",
    "--iree-opt-data-tiling=false",
    "--iree-llvmcpu-reassociate-fp-reductions=false",
    "--iree-opt-const-eval=false",
    "--iree-opt-const-expr-hoisting=false",
    "--iree-flow-zero-fill-empty-tensors",
    "--iree-opt-level=O0",
)
LIMITS = re.compile(
    r"failed to legalize operation 'torch\.|failed to convert SPIR-V type|(?i:unimplemented)"
)
# IREE's integers have no sign: {NumPy's name: (the name in its tools, in its runtime)}.
ELEMENT_TYPES = {
    "bool": ("i1", "BOOL_8"),
    "bfloat16": ("bf16", "BFLOAT_16"),
    **{f"float{n}": (f"f{n}", f"FLOAT_{n}") for n in (16, 32, 64)},
    **{f"{u}int{n}": (f"i{n}", f"INT_{n}") for n in (8, 16, 32, 64) for u in ("", "u")},
}


class Compiled(NamedTuple):
    context: Any
    inputs: list[str]
    output_types: list[Any]
    on_host: bool


def version(options: Options) -> str:
    import iree.compiler.extras.onnx_importer
    import iree.compiler.version
    import iree.runtime

    if options.keys() & {"target", "cpu", "flags"}:
        _check_flags(options)
    try:
        _config(_device(options))
    except Exception as error:
        drivers = ", ".join(sorted(iree.runtime.query_available_drivers()))
        raise ValueError(
            f"device={_device(options)} cannot be opened: use one of {drivers} "
            f"for which this machine has the hardware\n{error}"
        ) from error
    return str(iree.compiler.version.VERSION)


def compile(model: str, options: Options) -> Compiled:
    import iree.runtime

    proto = _load(model)
    output_types = [_dtype(value) for value in proto.graph.output]
    constants = {tensor.name for tensor in proto.graph.initializer}
    inputs = [value for value in proto.graph.input if value.name not in constants]
    for value in inputs:
        _dtype(value)
    binary = _iree_compile(_import_onnx(proto), _flags(options))
    context = iree.runtime.SystemContext(config=_config(_device(options)))
    try:
        context.add_vm_module(iree.runtime.VmModule.copy_buffer(context.instance, binary))
    except Exception as error:
        raise _runtime_error(error) from error
    return Compiled(context, [value.name for value in inputs], output_types, _on_host(options))


def run(compiled: Compiled, feeds: dict[str, Any]) -> list[Any]:
    import iree.runtime as runtime

    device = compiled.context.config.device
    arguments = runtime.VmVariantList(len(compiled.inputs))
    for name in compiled.inputs:
        array = np.asarray(feeds[name], order="C")
        arguments.push_ref(
            device.allocator.allocate_buffer_copy(
                memory_type=runtime.MemoryType.DEVICE_LOCAL,
                allowed_usage=runtime.BufferUsage.DEFAULT,
                device=device,
                buffer=array.view(f"i{array.itemsize}"),
                element_type=getattr(runtime.HalElementType, ELEMENT_TYPES[array.dtype.name][1]),
            )
        )
    results = runtime.VmVariantList(len(compiled.output_types))
    function = compiled.context.modules.module["main"].vm_function
    try:
        compiled.context.vm_context.invoke(function, arguments, results)
    except Exception as error:
        raise _runtime_error(error) from error
    return [
        _to_numpy(device, results.get_as_object(at, runtime.HalBufferView), dtype, compiled.on_host)
        for at, dtype in enumerate(compiled.output_types)
    ]


def device(options: Options) -> dict[str, Any] | None:
    import iree.runtime

    if _on_host(options):
        return None
    kind, _, path = _device(options).partition("://")
    driver = iree.runtime.get_driver(kind)
    listed = driver.query_available_devices()
    named = [each for at, each in enumerate(listed) if path in (each["path"], str(at))]
    if not (named or len(listed) == 1):  # Which one is the default is the driver's secret.
        return {"name": " or ".join(each["name"] for each in listed)}
    chosen = (named or listed)[0]
    text = driver.dump_device_info(chosen["device_id"])
    said = dict(re.findall(r"^(\w+): (.*)", text, re.MULTILINE))
    heaps = re.findall(r"size=(\d+) flags=0x\w*[13]$", text, re.MULTILINE)  # the device's own
    return {
        "name": said.get("name", chosen["name"]),
        "driver": f"{said.get('driver', '')} {said.get('driver_info', '')}".strip(),
        "free_bytes": max(map(int, heaps), default=0) // 2 or None,  # It tells only the size.
        "software": said.get("type") == "cpu",
    }


def caveats(model: str, options: Options) -> list[str]:
    """IREE reads these older operators as if they were opset 13's."""
    import onnx

    proto = onnx.load(model, load_external_data=False)
    if all(opset.version >= 13 for opset in proto.opset_import if opset.domain in ("", "ai.onnx")):
        return []
    found = []
    nodes = list(proto.graph.node)
    for node in nodes:
        values = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        nodes += [inner for attribute in node.attribute for inner in attribute.g.node]
        if node.op_type == "Hardmax" and values.get("axis") != -1:
            found.append("IREE gives Hardmax one axis, even before opset 13.")
        if node.op_type == "Split" and len(set(values.get("split", []))) > 1:
            found.append("IREE ignores the sizes of a Split before opset 13.")
    return [f"{text} Convert the model to a newer opset." for text in dict.fromkeys(found)]


def switches(model: str, options: Options) -> list[str]:
    return [flag for flag in _known(SWITCHES) if flag not in _flags(options)]


def switch_off(options: Options, names: list[str]) -> Options:
    return {**options, "flags": shlex.join(_override(_own_flags(options), names))}


def workaround(options: Options, names: list[str]) -> str:
    flags = _flags(switch_off(options, names))
    return shlex.join(["iree-compile", "model.mlir", *flags, "-o", "model.vmfb"])


def inspect(model: str, options: Options) -> dict[str, str]:
    source = _import_onnx(_load(model))
    files = {"model.mlir": source}
    for phase in ("input", "flow"):
        try:
            text = _iree_compile(source, [*_flags(options), f"--compile-to={phase}"])
        except (RuntimeError, subprocess.CalledProcessError):
            break  # The phases before a failure are still worth reading.
        files[f"model.{phase}.mlir"] = text.decode(errors="replace")
    return files


def command_line(
    model: str, feeds: dict[str, Any], expected: Any, options: Options
) -> dict[str, Any]:
    import onnx

    graph = onnx.load(model, load_external_data=False).graph
    if isinstance(expected, dict):
        expected = [expected[value.name] for value in graph.output]
    execute = ["iree-run-module", "--module=model.vmfb", f"--device={_device(options)}"]
    execute.append(f"--function={graph.name}")
    files = {}
    inputs = [feeds[value.name] for value in graph.input if value.name in feeds]
    for flag, values in (("input", inputs), ("expected_output", expected or [])):
        for index, array in enumerate(map(np.asarray, values)):
            if array.dtype.name not in ELEMENT_TYPES:
                raise NotImplementedError(f"inputs and outputs of type {array.dtype.name}")
            kind = "x".join([*map(str, array.shape), ELEMENT_TYPES[array.dtype.name][0]])
            files[name := f"{flag}.{index}.bin"] = array.tobytes()
            execute.append(f"--{flag}={kind}=@{name}")
    commands = [
        ["iree-import-onnx", "../model.onnx", "-o", "model.mlir"],
        ["iree-compile", "model.mlir", *_flags(options), "-o", "model.vmfb"],
        execute,
    ]
    return {"commands": commands, "files": files}


def _device(options: Options) -> str:
    return options.get("device") or DEVICES.get(options.get("target", ""), "local-sync")


def _on_host(options: Options) -> bool:
    return _device(options).startswith("local")


@functools.cache
def _config(device: str) -> Any:
    import iree.runtime

    return iree.runtime.Config(device=iree.runtime.get_device(device))


def _compiler() -> str:
    from iree.compiler.tools.binaries import find_tool

    return str(find_tool("iree-compile"))


@functools.cache
def _known(flags: tuple[str, ...]) -> list[str]:
    """Those of the flags that this release of iree-compile has."""
    text = subprocess.run([_compiler(), "--help"], capture_output=True).stdout
    names = set(re.findall(r"--[\w-]+", text.decode(errors="replace")))
    return [flag for flag in flags if flag.partition("=")[0] in names]


def _override(flags: list[str], others: list[str]) -> list[str]:
    replaced = {flag.partition("=")[0] for flag in others}
    return [flag for flag in flags if flag.partition("=")[0] not in replaced] + others


def _own_flags(options: Options) -> list[str]:
    try:
        return shlex.split(options.get("flags", ""))
    except ValueError as error:
        raise ValueError(f"flags= must be quoted as for a shell: {error}") from error


def _flags(options: Options) -> list[str]:
    target = options.get("target", "llvm-cpu")
    flags = [f"--iree-hal-target-backends={target}", *_known(KEEP_FLOAT64)]
    if target == "llvm-cpu":
        flags.append(f"--iree-llvmcpu-target-cpu={options.get('cpu', 'generic')}")
    return _override(flags, _own_flags(options))


def _check_flags(options: Options) -> None:
    import iree.compiler

    targets = iree.compiler.query_available_targets()
    if options.get("target", "llvm-cpu") not in targets:
        raise ValueError(f"target={options['target']} is unknown: use one of {', '.join(targets)}")
    command = [_compiler(), "-", *_flags(options), "--compile-to=hal"]
    done = subprocess.run(command, input=b"module {}", capture_output=True)
    complaint = done.stderr.decode(errors="replace").replace(_compiler(), "iree-compile").strip()
    if done.returncode or "not a recognized processor" in complaint:
        raise ValueError(
            "iree-compile refuses cpu= or flags=: use generic, host or one of LLVM's processors, "
            f"and flags from `iree-compile --help`: {complaint}"
        )


def _load(model: str) -> Any:
    import onnx

    # Weights come last, since shape inference cannot take more than 2 GB.
    proto = onnx.load(model, load_external_data=False)
    proto = onnx.shape_inference.infer_shapes(proto, data_prop=True)
    onnx.load_external_data_for_model(proto, str(Path(model).parent))
    proto.graph.name = "main"  # It names the entry function.
    return proto


def _dtype(value: Any) -> Any:
    import onnx

    number = value.type.tensor_type.elem_type
    if not number:
        kind = value.type.WhichOneof("value") or "unknown_type"
        raise NotImplementedError(f"inputs and outputs of {kind.replace('_', ' ')}")
    if number == onnx.TensorProto.BFLOAT16:
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    name = onnx.TensorProto.DataType.Name(number).lower()
    name = {"float": "float32", "double": "float64"}.get(name, name)
    if name not in ELEMENT_TYPES:
        raise NotImplementedError(f"inputs and outputs of type {name}")
    return np.dtype(name)


def _import_onnx(proto: Any) -> str:
    from iree.compiler.extras import onnx_importer
    from iree.compiler.ir import Context

    try:
        info = onnx_importer.ModelInfo(proto)
        module = info.create_module(context=Context()).operation
        onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    except Exception as error:
        limit = re.search(r"(?i)unsupported|not supported|unhandled|unknown onnx", str(error))
        raise (NotImplementedError if limit else RuntimeError)(f"import: {error}") from error
    return str(module.get_asm())


def _iree_compile(source: str, flags: list[str]) -> bytes:
    Path("model.mlir").write_text(source, encoding="utf-8")
    command = [_compiler(), "model.mlir", *flags]
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode == 0:
        return done.stdout
    raise _compiler_error(done.returncode, done.stderr.decode(errors="replace"), source)


def _compiler_error(returncode: int, log: str, source: str) -> Exception:
    """An exception whose first line has the cause and the ONNX operator, and the log below it."""
    # Beyond 255 is an exception code of Windows.
    if not 0 < returncode < 256:
        stderr = f"{_crash_reason(log)}\n{log[:4000]}"
        return subprocess.CalledProcessError(-abs(returncode), ["iree-compile"], stderr=stderr)
    error = re.search(r"^(?:model\.mlir:(\d+):\d+: |.*?)error: (.*)", log, re.MULTILINE)
    if not error:
        return RuntimeError(log[:4000] or "iree-compile failed without a message")
    # The same words refuse every operator, so take its name from the line that is blamed.
    line = source.split("\n")[int(error[1]) - 1] if error[1] else ""
    operator = re.search(r'"onnx\.([^"]+)"', line)
    reason = re.sub(r"(explicitly marked illegal).*", r"\1", error[2])
    reason = re.sub(r"(tensor|memref|vector)<(?:[^<>]|<[^<>]*>)*>", r"\1", reason)
    blamed = f"{operator[1]}: " if operator else ""
    limit = LIMITS.search(reason)
    return (NotImplementedError if limit else RuntimeError)(f"{blamed}{reason}\n{log[:4000]}")


def _crash_reason(log: str) -> str:
    """The failed assertion, or else the function that the signal interrupted."""
    if assertion := re.search(r"Assertion .*|LLVM ERROR.*|UNREACHABLE.*", log):
        return assertion[0]
    frames = re.findall(r"#\d+ 0x\w+ (\w.*)", log.replace("(anonymous namespace)::", ""))
    for frame in frames:
        if not re.search(r"llvm::sys::|SignalHandler|^(_|raise|abort|gsignal|pthread)", frame):
            place = [re.split(r"[(<]", frame)[0].strip(), *re.findall(r"(\w+\.cpp):\d", frame)]
            return f"iree-compile crashed in {' of '.join(place)}"
    return "iree-compile crashed"


def _runtime_error(error: Exception) -> Exception:
    reason = re.sub(r"\S+\.cc?:\d+: ", "", str(error)).replace("; while ", "\nwhile ")
    return (NotImplementedError if "UNIMPLEMENTED" in reason else RuntimeError)(reason)


def _to_numpy(device: Any, view: Any, dtype: Any, on_host: bool) -> Any:
    import iree.runtime as runtime

    shape = tuple(view.shape)
    if 0 in shape:
        return np.empty(shape, dtype)
    if not on_host:
        view = runtime.HalBufferView(_staged(device, view.get_buffer()), shape, view.element_type)
    if dtype.name == "bfloat16":  # The runtime converts only the types that NumPy has.
        view = runtime.HalBufferView(view.get_buffer(), shape, runtime.HalElementType.INT_16)
    array = np.array(runtime.DeviceArray(device, view, implicit_host_transfer=True).to_host())
    signless = array.dtype.kind in "iu" and dtype.kind != "f" and array.itemsize == dtype.itemsize
    return array.view(dtype) if signless else array


def _staged(device: Any, buffer: Any) -> Any:
    """A copy that the host can read. The runtime's own way fails on Vulkan's alignment."""
    import iree.runtime as runtime

    copy = device.allocator.allocate_buffer(
        memory_type=int(runtime.MemoryType.HOST_LOCAL | runtime.MemoryType.DEVICE_VISIBLE),
        allowed_usage=int(runtime.BufferUsage.TRANSFER_TARGET | runtime.BufferUsage.MAPPING_SCOPED),
        allocation_size=buffer.byte_length(),
    )
    semaphore = device.create_semaphore(0)
    before, after = (runtime.HalFence.create_at(semaphore, step) for step in (0, 1))
    device.queue_copy(buffer, copy, wait_semaphores=before, signal_semaphores=after)
    after.wait()
    return copy
