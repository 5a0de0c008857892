"""onnx-mlir: its compiler makes a shared library, which is called through its C interface."""

import copy
import ctypes
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import weakref
from ctypes import POINTER, c_int, c_int64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

Options = dict[str, str]

INSTALL = "build onnx-mlir (github.com/onnx/onnx-mlir) and set ONNX_MLIR to its onnx-mlir program"
OPTIONS = {
    "bin": "path of the compiler (default $ONNX_MLIR, else onnx-mlir on PATH)",
    "opt": "optimization level: 0, 1, 2 or 3 (default)",
    "flags": "extra flags for the compiler",
}
CONSTANT_SHAPES = True  # Axes that are graph inputs make shape inference abort.

SWITCHES = [
    "--disable-recompose",
    "--enable-conv-opt-pass=false",
    "--disable-krnl-op-fusion",
    "--disable-simd",
    "--disable-constant-prop",
    "--onnx-hybrid-pass=false",
    "--use-old-bufferization=false",
]
# Nothing checks the opset, so these are computed as in another: {operator: opsets affected}.
MISREAD = {"LogSoftmax": range(13), "Hardmax": range(13), "GroupNormalization": range(21, 1000)}
LIMIT = re.compile(
    r"failed to legalize operation 'onnx\.|not supported|[uU]nsupported|not ranked|"
    r"known at compile time|at this time|shape helper for op onnx\.Custom"
)
# The numbers of float16, float32, float64, bool and the eight integer types.
TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13}
C_INTERFACE: dict[str, tuple[Any, list[Any]]] = {
    "run_main_graph": (c_void_p, [c_void_p]),
    "omTensorCreate": (c_void_p, [c_void_p, POINTER(c_int64), c_int64, c_int]),
    "omTensorGetAllocatedPtr": (c_void_p, [c_void_p]),
    "omTensorGetDataPtr": (c_void_p, [c_void_p]),
    "omTensorGetDataType": (c_int, [c_void_p]),
    "omTensorGetOwning": (c_int64, [c_void_p]),
    "omTensorGetRank": (c_int64, [c_void_p]),
    "omTensorGetShape": (POINTER(c_int64), [c_void_p]),
    "omTensorGetStrides": (POINTER(c_int64), [c_void_p]),
    "omTensorSetOwning": (None, [c_void_p, c_int64]),
    "omTensorListCreate": (c_void_p, [POINTER(c_void_p), c_int64]),
    "omTensorListDestroy": (None, [c_void_p]),
    "omTensorListGetOmtByIndex": (c_void_p, [c_void_p, c_int64]),
    "omTensorListGetSize": (c_int64, [c_void_p]),
}


class Compiled(NamedTuple):
    library: ctypes.CDLL
    inputs: list[onnx.ValueInfoProto]
    outputs: list[onnx.ValueInfoProto]


def version(options: Options) -> str:
    program = _program(options)
    with tempfile.TemporaryDirectory() as folder:
        banner = _execute([program, "--version"], folder, timeout=30).stdout
        if not (own := re.search(r"onnx-mlir version ([^,\n]+)", banner)):
            raise ValueError(f"{program} is not the onnx-mlir compiler: {INSTALL}")
        Path(folder, "empty.mlir").touch()
        done = _execute([program, *_flags(options), "--EmitONNXBasic", "empty.mlir"], folder)
    if done.returncode:
        reason = done.stderr.strip().partition("\n")[0]
        raise ValueError(f"onnx-mlir refuses these flags; check flags=: {reason}")
    parts = re.findall(r"(onnx|LLVM) version ([^\s,]+)", banner)
    return f"{own[1]} ({', '.join(' '.join(part) for part in parts)})"


def compile(model: str, options: Options) -> Compiled:
    # A new folder each time, because dlopen remembers a library by its path.
    folder = tempfile.mkdtemp(dir=os.getcwd())
    _emit(model, options, "--EmitLib", folder)
    # Constants too large for the library lie beside it, and are looked up at the first call.
    os.environ["OM_CONSTANT_PATH"] = folder
    library = ctypes.CDLL(os.path.join(folder, "model.so"), use_errno=True)
    for name, (result, arguments) in C_INTERFACE.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    if "parallel" not in options.get("flags", ""):  # OpenMP's threads outlive a call.
        weakref.finalize(library, ctypes.CDLL(None).dlclose, c_void_p(library._handle))
    graph = onnx.load(model, load_external_data=False).graph
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [copy.copy(value) for value in graph.input if value.name not in constants]
    return Compiled(library, inputs, [copy.copy(value) for value in graph.output])


def run(compiled: Compiled, feeds: dict[str, Any]) -> list[Any]:
    library = compiled.library
    for value in [*compiled.inputs, *compiled.outputs]:
        if value.type.WhichOneof("value"):
            _dtype(value.type.tensor_type.elem_type)
    arrays = [_checked(value, feeds[value.name]) for value in compiled.inputs]
    tensors = (c_void_p * len(arrays))()
    for i, array in enumerate(arrays):
        shape = (c_int64 * array.ndim)(*array.shape)
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensors[i] = library.omTensorCreate(array.ctypes.data, shape, array.ndim, kind)
    given = library.omTensorListCreate(tensors, len(arrays))
    if not (returned := library.run_main_graph(given)):
        raise RuntimeError(f"run_main_graph failed: {os.strerror(ctypes.get_errno())}")
    results, buffers = [], {array.ctypes.data for array in arrays}
    for i in range(library.omTensorListGetSize(returned)):
        tensor = library.omTensorListGetOmtByIndex(returned, i)
        results.append(_copy_out(library, tensor))
        # Outputs that share a buffer each claim it, which would end in a double free.
        if (buffer := library.omTensorGetAllocatedPtr(tensor)) in buffers:
            library.omTensorSetOwning(tensor, 0)
        elif library.omTensorGetOwning(tensor):
            buffers.add(buffer)
    library.omTensorListDestroy(returned)
    library.omTensorListDestroy(given)
    return results


def caveats(model: str, options: Options) -> list[str]:
    proto = onnx.load(model, load_external_data=False)
    opset = max((o.version for o in proto.opset_import if o.domain in ("", "ai.onnx")), default=0)
    notes = set()
    for node in _nodes(proto.graph):
        if opset in MISREAD.get(node.op_type, ()):
            notes.add(
                f"onnx-mlir is known to read {node.op_type} of opset {opset} as that of another: "
                "convert the model to an opset from 13 to 20 to rule that out."
            )
        elif node.op_type == "ScatterND" and any(a.s not in (b"", b"none") for a in node.attribute):
            notes.add("onnx-mlir is known to ignore the reduction attribute of ScatterND.")
    return sorted(notes)


def switches(model: str, options: Options) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        known = _execute([_program(options), "--help-hidden"], folder).stdout.split()
    known_flags = {_flag_name(word) for word in known if word.startswith("--")}
    return [s for s in SWITCHES if _flag_name(s) in known_flags and s not in _flags(options)]


def switch_off(options: Options, names: list[str]) -> Options:
    """A flag may appear only once, so a switch replaces the user's setting of it."""
    replaced = {_flag_name(name) for name in names}
    kept = [f for f in shlex.split(options.get("flags", "")) if _flag_name(f) not in replaced]
    return {**options, "flags": shlex.join([*kept, *names])}


def workaround(options: Options, names: list[str]) -> str:
    return shlex.join(names)


def inspect(model: str, options: Options) -> dict[str, str]:
    """The IR of each stage that the compiler gets through."""
    stages = {"imported": "--EmitONNXBasic", "optimized": "--EmitONNXIR", "lowered": "--EmitMLIR"}
    texts = {}
    for name, target in stages.items():
        with tempfile.TemporaryDirectory() as folder:
            try:
                _emit(model, options, target, folder)
            except (RuntimeError, subprocess.CalledProcessError):
                break
            texts[f"{name}.mlir"] = Path(folder, "model.onnx.mlir").read_text(errors="replace")
    return texts


def command_line(
    model: str, feeds: dict[str, Any], expected: Any, options: Options
) -> dict[str, Any]:
    """The compiler's command, and the data as `utils/RunONNXModel.py --load-ref .` reads it."""
    graph = onnx.load(model, load_external_data=False).graph
    if isinstance(expected, dict):
        expected = [expected[value.name] for value in graph.output]
    inputs = [feeds[value.name] for value in graph.input if value.name in feeds]
    files = {
        f"{role}_{i}.pb": onnx.numpy_helper.from_array(np.asarray(array)).SerializeToString()
        for role, arrays in (("input", inputs), ("output", expected or []))
        for i, array in enumerate(arrays)
    }
    argv = ["onnx-mlir", *_flags(options), "--EmitLib", "../model.onnx", "-o", "model"]
    return {"commands": [argv], "files": files}


def _program(options: Options) -> str:
    name = options.get("bin") or os.environ.get("ONNX_MLIR") or "onnx-mlir"
    if not (path := shutil.which(os.path.expanduser(name))):
        raise FileNotFoundError(f"cannot find the program {name}: {INSTALL}")
    return os.path.abspath(path)


def _flags(options: Options) -> list[str]:
    level = options.get("opt", "3")
    if level not in ("0", "1", "2", "3"):
        raise ValueError(f"opt={level} is unknown: use 0, 1, 2 or 3")
    return [f"-O{level}", *shlex.split(options.get("flags", ""))]


def _flag_name(flag: str) -> str:
    return flag.lstrip("-").partition("=")[0]


def _execute(
    argv: list[str], folder: str, timeout: float | None = None
) -> subprocess.CompletedProcess[str]:
    """Run a program so that it writes only to `folder`, and takes no flags from the environment."""
    env = {k: v for k, v in os.environ.items() if not re.match("XDG_|ONNX_MLIR_FLAGS$", k)}
    env |= {"HOME": folder, "TMPDIR": folder, "LLVM_DISABLE_SYMBOLIZATION": "1"}
    settings: dict[str, Any] = {"cwd": folder, "env": env, "timeout": timeout, "errors": "replace"}
    return subprocess.run(argv, input="", capture_output=True, text=True, **settings)


def _emit(model: str, options: Options, target: str, folder: str) -> None:
    source = os.path.abspath(model)
    if not source.endswith(".onnx"):  # The suffix picks the parser.
        onnx.save(onnx.load(source), source := os.path.join(folder, "source.onnx"))
    # The output's name becomes part of the library's symbols, so it is always "model".
    argv = [_program(options), *_flags(options), source, "-o", "model"]
    done = _execute([*argv, target], folder)
    if done.returncode and "onnx.Custom" in done.stderr:
        # The importer makes that of any operator that it does not know, and only the IR says which.
        ir = _execute([*argv, "--EmitONNXBasic", "--printIR"], folder).stdout
        if unknown := sorted(set(re.findall(r'"onnx\.Custom".* function_name = "(.*?)"', ir))):
            raise NotImplementedError(f"unknown operator {', '.join(unknown)}")
    if done.returncode:
        raise _failure(done, onnx.load(model, load_external_data=False).graph)


def _failure(done: subprocess.CompletedProcess[str], graph: onnx.GraphProto) -> Exception:
    """An abort may be a refusal, and its assertion generic: the first diagnostic tells more."""
    log = re.sub(r"(?<!\S)[\w./+-]*/(?=[\w.+-]+:\d+)", "", done.stderr)
    log = re.split(r"^(?:PLEASE submit|Stack dump)", log, flags=re.M)[0]
    log = "\n".join(dict.fromkeys(log.strip().splitlines()))  # Each pass repeats the diagnostics.
    reasons = []
    if diagnostic := re.search(r"^(?:loc\((.*)\): )?error: (.*?)(?:: %\w+.* = .*)?$", log, re.M):
        reason, blamed = diagnostic[2], _blame(diagnostic[1] or "", log, graph)
        reasons.append(f"{blamed}: {reason}" if blamed and "'onnx." not in reason else reason)
    if assertion := re.search(r"([\w.]+):\d+: .*: (Assertion `.*' failed)", log):
        reasons.append(f"{assertion[2]} in {assertion[1]}")
    elif fatal := re.search(r"what\(\): +(.*)|(LLVM ERROR.*)|(.*shape helper for op \S+)", log):
        reasons.append("".join(fatal.groups("")))
    reason = "; ".join(reasons) or log.partition("\n")[0] or "onnx-mlir died without a message"
    if LIMIT.search(reason):
        return NotImplementedError(f"{reason}\n{log}")
    if done.returncode > 0:
        return RuntimeError(f"{reason}\n{log}")
    return subprocess.CalledProcessError(done.returncode, "onnx-mlir", stderr=f"{reason}\n{log}")


def _blame(location: str, log: str, graph: onnx.GraphProto) -> str:
    """The operator at a location. A fused one lists bystanders too, so its nodes are no guide."""
    prefix = re.escape(f"loc({location}): ") if location else ""
    if named := re.search(rf"^{prefix}error: 'onnx\.(\w+)' op", log, re.M):
        return named[1]
    if named := re.match(r'"onnx\.(\w+)"', location):
        return named[1]
    return next((node.op_type for node in _nodes(graph) if location == f'"{node.name}"'), "")


def _nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    bodies = [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    return [*graph.node, *(node for body in bodies for node in _nodes(body))]


def _dtype(kind: int) -> Any:
    if kind not in TYPES:
        name = onnx.TensorProto.DataType.Name(kind).lower() if kind else "sequence, map or optional"
        raise NotImplementedError(f"cannot pass a value of type {name} to or from onnx-mlir")
    return helper.tensor_dtype_to_np_dtype(kind)


def _checked(value: onnx.ValueInfoProto, feed: Any) -> Any:
    """The library checks nothing, and its --verifyInputTensors refuses some valid feeds."""
    array, declared = np.array(feed, order="C"), value.type.tensor_type
    dtype = _dtype(declared.elem_type)
    dims = [d.dim_value if d.HasField("dim_value") else -1 for d in declared.shape.dim]
    fits = len(dims) == array.ndim and all(d < 0 or d == array.shape[i] for i, d in enumerate(dims))
    if array.dtype != dtype or not fits:
        raise ValueError(f"input {value.name!r} is {dtype}{dims}, not {array.dtype}{array.shape}")
    return array


def _copy_out(library: ctypes.CDLL, tensor: int) -> Any:
    dtype, rank = _dtype(library.omTensorGetDataType(tensor)), library.omTensorGetRank(tensor)
    shape = [library.omTensorGetShape(tensor)[axis] for axis in range(rank)]
    if any(size < 0 for size in shape):
        raise RuntimeError(f"an output has a negative size\nIts shape is {shape}.")
    if 0 in shape:
        return np.zeros(shape, dtype)
    strides = [library.omTensorGetStrides(tensor)[axis] * dtype.itemsize for axis in range(rank)]
    span = dtype.itemsize + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
    memory = (ctypes.c_char * span).from_address(library.omTensorGetDataPtr(tensor))
    return np.ndarray(shape, dtype, memoryview(memory), strides=strides).copy()
