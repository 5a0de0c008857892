"""ONNX Runtime, on any execution provider."""

import contextlib
import ctypes
import difflib
import functools
import importlib.util
import mmap
import os
import pkgutil
import re
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Options = dict[str, str]

INSTALL = "pip install onnxruntime"
OPTIONS = {
    "opt": "graph optimization level: none, basic, extended or all (default)",
    "provider": "execution providers in order, such as cuda or tensorrt+cuda (default cpu)",
    "provider.": "an option of the first provider, or of a named one: provider.cuda.use_tf32=0",
    "plugin": "path of a library with the first provider, if that is in no installed package",
    "disable": "passes and rewrite rules to turn off, separated by , ; or +",
    "custom_ops": "path of a custom operator library",
    "threads": "threads within an operator (default 1; 0 lets ONNX Runtime choose)",
    "session.": "a session config entry, such as session.disable_prepacking=1",
    "optimization.": "a config entry, such as optimization.enable_gelu_approximation=1",
    "ep.": "a config entry for providers, such as ep.context_embed_mode=1",
    "mlas.": "a config entry for the CPU's kernels, such as mlas.disable_kleidiai=1",
}

CPU, WEBGPU = "CPUExecutionProvider", "WebGpuExecutionProvider"
EVERY_NODE = "every node"
ON_NVIDIA = ("cuda", "tensorrt", "nvtensorrtrtx")
# The builds replace one another, while a plugin (onnxruntime-ep-*) goes beside any of them.
WHEELS = {
    "cuda": "the build onnxruntime-gpu",
    "tensorrt": "the build onnxruntime-gpu",
    "dml": "the build onnxruntime-directml",
    "openvino": "the build onnxruntime-openvino",
    "webgpu": "the plugin onnxruntime-ep-webgpu",
    "nvtensorrtrtx": "the plugin onnxruntime-ep-nv-tensorrt-rtx",
}
# Without this, the WebGPU plugin hides on a machine that has only a software driver.
SOFTWARE_ADAPTER = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"
# Each after those that it needs.
CUDA_LIBRARIES = ("cudart", "cublasLt", "cublas", "nvrtc", "curand", "cufft", "cudnn")
LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
# Types that NumPy lacks, as {ONNX Runtime's name: (ml_dtypes' name, ONNX's number, bits)}.
RAW_TYPES = {
    "tensor(bfloat16)": ("bfloat16", 16, 16),
    "tensor(float8e4m3fn)": ("float8_e4m3fn", 17, 8),
    "tensor(float8e4m3fnuz)": ("float8_e4m3fnuz", 18, 8),
    "tensor(float8e5m2)": ("float8_e5m2", 19, 8),
    "tensor(float8e5m2fnuz)": ("float8_e5m2fnuz", 20, 8),
    "tensor(uint4)": ("uint4", 21, 4),
    "tensor(int4)": ("int4", 22, 4),
    "tensor(float4e2m1)": ("float4_e2m1fn", 23, 4),
    "tensor(float8e8m0)": ("float8_e8m0fnu", 24, 8),
    "tensor(uint2)": ("uint2", 25, 2),
    "tensor(int2)": ("int2", 26, 2),
}
CONFIG_PREFIXES = ("session.", "optimization.", "ep.", "mlas.")
# Real keys that some builds do not spell out: they are for other machines, or compiled into code.
CONFIG_KEYS = (
    "session.allow_released_opsets_only session.load_model_format session.save_model_format "
    "session.use_ort_model_bytes_directly ep.context_embed_mode ep.context_node_name_prefix "
    "ep.share_ep_contexts ep.stop_share_ep_contexts optimization.memory_optimizer_config "
    "mlas.enable_gemm_fastmath_arm64_bfloat16"
)
# y = Relu(x) on one float, at opset 13. It is spelt out because onnx may not be installed.
RELU = (
    b'\x08\x07:3\n\x0c\n\x01x\x12\x01y"\x04Relu\x12\x01g'
    b"Z\x0f\n\x01x\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01"
    b"b\x0f\n\x01y\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01B\x02\x10\r"
)
LIMITS = re.compile(
    r"NOT_IMPLEMENTED|No Op registered for|is not a registered function/op|"
    r"Unsupported model IR version|official support for domain|only \*guarantees\* support|"
    r"fallback to CPU EP"
)
# The status prefix, the model's path, a node's operands, and a source line with its signature.
NOISE = re.compile(
    r"^\[ONNXRuntimeError\] : \d+ : |Load model from .*? failed:\s*|In Node, .*? , Error |"
    r"\S+\.(?:cc|h|cpp):\d+ (?:[^(']*::[^(']*\(.*?\)(?: const)?(?: \[with .*?\])? )?"
)
REGISTERED: dict[str, tuple[Any, str]] = {}
"""The providers that came from plugins, each with its Python package, if any, and its library."""


class Compiled(NamedTuple):
    session: Any
    model: str
    options: Options


def version(options: Options) -> str:
    session_options(options)
    if options.keys() - {"opt", "threads"}:
        _check_config_keys(options)
        _check_provider_options(options)
        _check_start(options)
    return str(import_ort().__version__)


def compile(model: str, options: Options) -> Compiled:
    try:
        return Compiled(new_session(model, options, session_options(options)), model, options)
    except Exception as error:
        raise _classify(error, options, lambda plain: compile(model, plain)) from error


def run(compiled: Compiled, feeds: dict[str, Any]) -> list[Any]:
    session, model, options = compiled
    try:
        return _run(session, feeds)
    except Exception as error:
        raise _classify(error, options, lambda plain: run(compile(model, plain), feeds)) from error


def fallback(compiled: Compiled) -> dict[str, Any] | None:
    """The nodes that the first provider left to another, and whether the CPU got them all."""
    if not on_device(compiled.options) or (places := _places(compiled)) is None:
        return None
    first = next(iter(providers(compiled.options)))
    return {
        "nodes": {
            # A node whose layout was changed keeps its name, with a number behind it.
            re.sub(r"_token_\d+$", "", node): short_name(provider)
            for provider, node in places
            if provider != first and (provider, node) != (CPU, EVERY_NODE)
        },
        "device_unused": all(provider == CPU for provider, _ in places),
    }


def _places(compiled: Compiled) -> list[tuple[str, str]] | None:
    """Each node with its provider."""
    session, model, options = compiled
    parts: list[Any] = getattr(session, "get_provider_graph_assignment_info", list)()
    listed = [(part.ep_name, n.name or n.op_type) for part in parts for n in part.get_nodes()]
    if any(provider == next(iter(providers(options))) for provider, _ in listed):
        return listed
    # Older releases lack that list, or leave a provider out of it, but all of them log it. A
    # session that logs goes on doing so as it runs, hence a second one.
    with captured_stderr() as said:
        load_verbosely(model, options)
    if "Node placements" not in said[0]:
        return None
    places, provider = [], ""
    for line in re.findall(r"VerifyEachNodeIsAssignedToAnEp\] (.*)", said[0]):
        if heading := re.match(r" (All nodes|Node\(s\)) placed on \[(\w+)\]", line):
            provider = heading[2]
            if heading[1] == "All nodes":  # The log then names none.
                return [each for each in listed if each[0] == provider] or [(provider, EVERY_NODE)]
        elif node := re.match(r"  (\S+) \((.*)\)", line):
            places.append((provider, node[2] or node[1]))
    return places


def import_ort() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


def disabled(options: Options) -> list[str]:
    return re.findall(r"[^,;+\s]+", options.get("disable", ""))


def short_name(provider: str) -> str:
    return re.sub("(?i)ExecutionProvider$", "", provider)


def plain_name(provider: str) -> str:
    """The same for every spelling, such as cuda and CUDAExecutionProvider."""
    return re.sub(r"[\W_]", "", short_name(provider)).lower()


def on_device(options: Options) -> bool:
    return next(iter(providers(options))) != CPU


def providers(options: Options) -> dict[str, Options]:
    """Their full names in order, each with its own options."""
    names = _find_providers(options.get("provider", "cpu"), options.get("plugin"))
    found: dict[str, Options] = {name: {} for name in names}
    for key, value in options.items():
        if key.startswith("provider."):
            _, *named, option = key.split(".", 2)
            owner = "".join(named)
            owners = [name for name in names if plain_name(name) == plain_name(owner)]
            if owner and not owners:
                raise ValueError(f"{key} is for {owner}, which provider= does not name")
            # One device serves the whole list, as its providers hand tensors to one another.
            shared = [name for name in names[1:] if option == "device_id" and name != CPU]
            for name in owners or [names[0], *shared]:
                found[name][option] = value if owners else found[name].get(option, value)
    return found


@functools.cache
def _find_providers(text: str, library: str | None) -> list[str]:
    wanted = re.findall(r"[^,;+\s]+", text)
    plain = list(map(plain_name, wanted))
    if not wanted or len(set(plain)) < len(plain) or "cpu" in plain[:-1]:
        raise ValueError(
            f"provider={text} must name each provider once, with cpu last if at all, as in "
            "provider=tensorrt+cuda"
        )
    if set(plain).intersection(ON_NVIDIA):
        _load_nvidia_libraries(tensorrt="tensorrt" in plain)
    if plain == ["cpu"] and not library:
        return [CPU]
    if library:
        _register(wanted[0], library, None)
    return [_listed(name) or _from_plugin(name) for name in wanted]


def _listed(wanted: str) -> str | None:
    names: list[str] = import_ort().get_available_providers()
    names = [*names, *(device.ep_name for device in devices())]
    return next((name for name in names if plain_name(name) == plain_name(wanted)), None)


def devices() -> list[Any]:
    return list(getattr(import_ort(), "get_ep_devices", list)())


def _from_plugin(wanted: str) -> str:
    offered = list(map(short_name, import_ort().get_available_providers()))
    for module in pkgutil.iter_modules():
        if module.name.startswith(("onnxruntime_ep_", "onnxruntime_qnn")):
            try:
                plugin = importlib.import_module(module.name)
                names = plugin.get_ep_names()
            except Exception as error:  # It may have nothing to do with the one that is wanted.
                offered.append(f"{module.name} (which is broken: {error})")
                continue
            for name in names:
                if plain_name(name) == plain_name(wanted):
                    return _register(name, plugin.get_library_path(), plugin)
            offered += map(short_name, names)
    raise ValueError(
        f"provider={wanted} is neither in this build of ONNX Runtime nor in a plugin: install "
        f"{WHEELS.get(plain_name(wanted), 'one that has it')}, or use one of "
        f"{', '.join(dict.fromkeys(offered))}"
    )


def _register(name: str, library: str, plugin: Any) -> str:
    ort = import_ort()
    os.environ.setdefault(SOFTWARE_ADAPTER, "1")
    try:
        ort.register_execution_provider_library(name, library)
    except Exception as error:
        reason = NOISE.sub("", str(error)).strip()
        raise ValueError(
            f"ONNX Runtime {ort.__version__} cannot load the plugin for {name}: {reason}"
        ) from error
    if not (listed := _listed(name)):
        raise ValueError(
            f"the plugin was loaded, but ONNX Runtime {ort.__version__} finds no device for "
            f"{name}: check the name, the device and its driver"
        )
    REGISTERED[listed] = plugin, library
    return listed


def _load_nvidia_libraries(tensorrt: bool) -> None:
    """Those from pip lie where the system does not look. What is missing is told at the start."""
    ort = import_ort()
    if hasattr(ort, "preload_dlls"):
        ort.preload_dlls()
    else:
        for name in CUDA_LIBRARIES:
            for library in Path(ort.__file__).parents[1].glob(f"nvidia/*/lib/lib{name}.so.*"):
                with contextlib.suppress(OSError):
                    ctypes.CDLL(str(library))
    if tensorrt and importlib.util.find_spec("tensorrt_libs"):
        importlib.import_module("tensorrt_libs")  # This loads them.


def _check_start(options: Options) -> None:
    """A provider can be listed and lack its driver. Only making a session tells."""
    settings = session_options(writing_nothing(options))
    try:
        with captured_stderr() as said:
            new_session(RELU, options, settings).run(None, {"x": np.ones(1, np.float32)})
    except Exception as error:
        if "fallback to CPU EP" in str(error):  # It started, and has no use for a Relu.
            return
        logged = re.findall(r"\[E:onnxruntime:.*?\] (.*?)(?:\x1b|$)", said[0], re.MULTILINE)
        reason = NOISE.sub("", logged[0] if logged else str(error))
        reason = re.split(r"\[ONNXRuntimeError\] : \d+ : \w+ : | was false\. (?=\S)", reason)[
            -1
        ].strip()
        raise ValueError(
            f"{' + '.join(providers(options))} cannot run even a lone Relu. Check the options in "
            f"the SPEC, and that the provider's device, driver and libraries are there. {reason}"
        ) from error


def _check_config_keys(options: Options) -> None:
    """ONNX Runtime ignores a key that it does not know, and has no list of them."""
    for key in options:
        # ep.NAME.KEY belongs to a provider, which may be a library of its own.
        if key.startswith(CONFIG_PREFIXES) and not re.match(r"ep\.\w+\.", key):
            spelt = spelt_in_build(re.escape(key.partition(".")[0]) + r"\.[\w.]{4,}")
            require_known(key, {*spelt, *CONFIG_KEYS.split()}, f"{key} is no config entry")


def _check_provider_options(options: Options) -> None:
    """Most providers refuse an option that they lack. The CPU and WebGPU ignore it."""
    given = providers(options)
    for key in given.get(CPU, ()):
        raise ValueError(f"provider.{key} is of no use to {CPU}: name another with provider=")
    for key in given.get(WEBGPU, ()):
        spelt = spelt_in_build(r"ep\.webgpuexecutionprovider\.\w+")
        if known := {name.rpartition(".")[2] for name in spelt}:
            require_known(key, known, f"{key} is no option of the WebGPU provider")


def require_known(name: str, known: Collection[str], complaint: str, release: str = "") -> None:
    if name not in known:
        release = release or import_ort().__version__
        close = difflib.get_close_matches(name, known, n=2)
        hint = f"Did you mean {' or '.join(close)}?" if close else "Leave it out."
        raise ValueError(f"{complaint} in ONNX Runtime {release}. {hint}")


@functools.cache
def spelt_in_build(pattern: str) -> set[str]:
    """The C strings in the libraries of ONNX Runtime and its plugins whose end matches."""
    found: set[bytes] = set()
    own = Path(import_ort().capi.__file__).parent.glob("*onnxruntime_p*")
    for library in (*own, *(Path(path) for _, path in REGISTERED.values())):
        if library.suffix in (".so", ".pyd", ".dll", ".dylib"):
            with library.open("rb") as file:
                content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            with content:
                found.update(re.findall(pattern.encode() + rb"(?=\0)", content))
    return {each.decode() for each in found}


def writing_nothing(options: Options) -> Options:
    return {key: value for key, value in options.items() if key != "ep.context_enable"}


def session_options(options: Options) -> Any:
    ort = import_ort()
    level, threads = options.get("opt", "all"), options.get("threads", "1")
    if level not in LEVELS:
        raise ValueError(f"opt={level} is unknown: use one of {', '.join(LEVELS)}")
    if not threads.isdecimal():
        raise ValueError(f"threads={threads} is not a whole number: use 1 or more, or 0 for all")
    settings = ort.SessionOptions()
    settings.graph_optimization_level = getattr(ort.GraphOptimizationLevel, LEVELS[level])
    settings.intra_op_num_threads = int(threads)
    settings.log_severity_level = 4  # Errors arrive as exceptions.
    if on_device(options):
        options = {**options, "session.record_ep_graph_assignment_info": "1"}
    for key, value in options.items():
        if key.startswith(CONFIG_PREFIXES):
            settings.add_session_config_entry(key, value)
    if "custom_ops" in options:
        try:
            settings.register_custom_ops_library(options["custom_ops"])
        except Exception as error:
            raise ValueError(f"custom_ops= must name a custom operator library: {error}") from error
    return settings


@functools.cache
def _session_class() -> Any:
    # After an error, InferenceSession retries on the CPU and forgets the disabled passes.
    # Older releases have no argument to stop that.
    never = property(lambda self: False, lambda self, value: None)
    return type("Session", (import_ort().InferenceSession,), {"_enable_fallback": never})


def new_session(model: str | bytes, options: Options, settings: Any) -> Any:
    given, off = providers(options), set(disabled(options))
    named, first = given, next(iter(given))
    if first in REGISTERED and first not in import_ort().get_available_providers():
        # The first releases with plugins take them only by their devices, and not by name.
        device = next(each for each in devices() if each.ep_name == first)
        settings.add_provider_for_devices([device], given[first])
        named = {}
    session = _session_class()(
        model, settings, list(named), list(named.values()), disabled_optimizers=off
    )
    for name in given.keys() - session.get_providers():
        raise RuntimeError(f"{name} could not start: check its drivers and libraries")
    return session


def load_verbosely(model: str | bytes, options: Options) -> None:
    """For the sake of what ONNX Runtime logs meanwhile, also if it fails."""
    settings = session_options(options)
    settings.log_severity_level = 0
    with contextlib.suppress(Exception):
        new_session(model, options, settings)


def _classify(error: Exception, options: Options, again: Callable[[Options], object]) -> Exception:
    message = NOISE.sub("", str(error)).strip()
    if not LIMITS.search(message):
        return RuntimeError(message)
    if options.get("opt") != "none":
        # A missing kernel is no limit where an optimization made the node that needs it.
        with contextlib.suppress(Exception):
            again({**options, "opt": "none"})
            return RuntimeError(message)
    return NotImplementedError(message)


def _run(session: Any, feeds: dict[str, Any]) -> list[Any]:
    feeds = {name: _feed(value) for name, value in feeds.items()}
    outputs = session.get_outputs()
    raw = {output.name: output.type for output in outputs if output.type in RAW_TYPES}
    if not raw:
        return list(session.run(None, feeds))
    # Only OrtValues expose the bytes of such outputs, and only `run` converts sequences.
    tensors = [output.name for output in outputs if output.type.startswith("tensor")]
    others = [output.name for output in outputs if not output.type.startswith("tensor")]
    wrapped = {name: _ort_value(value) for name, value in feeds.items() if value is not None}
    results = dict(zip(others, session.run(others, feeds) if others else [], strict=True))
    for name, value in zip(tensors, session.run_with_ort_values(tensors, wrapped), strict=True):
        results[name] = _unpack(value, raw[name]) if name in raw else value.numpy()
    return [results[output.name] for output in outputs]


def _feed(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array = np.asarray(value, order="C")
    if array.dtype.type.__module__ == "numpy":
        return array
    number, bits = {name: rest for name, *rest in RAW_TYPES.values()}[array.dtype.name]
    data = array.view(f"u{array.itemsize}")
    if bits < 8:
        # The shape is read from the array, and the packed elements from its first bytes.
        digits = np.unpackbits(data.reshape(-1, 1), axis=1, count=bits, bitorder="little")
        data = np.resize(np.packbits(digits, bitorder="little"), array.shape)
    return import_ort().OrtValue.ortvalue_from_numpy_with_onnx_type(data, number)


def _unpack(value: Any, kind: str) -> Any:
    import ml_dtypes

    name, _, bits = RAW_TYPES[kind]
    count = int(np.prod(value.shape()))
    content = ctypes.string_at(value.data_ptr(), (count * bits + 7) // 8) if count else b""
    data: Any = np.frombuffer(content, np.uint8)
    if bits < 8:
        digits = np.unpackbits(data, count=count * bits, bitorder="little").reshape(count, bits)
        data = np.packbits(digits, axis=1, bitorder="little")
    return data.view(getattr(ml_dtypes, name)).reshape(value.shape()).copy()


def _ort_value(value: Any) -> Any:
    if isinstance(value, import_ort().OrtValue):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OU":
        return import_ort().OrtValue.ortvalue_from_numpy(value)
    # Python cannot make an OrtValue of strings or of a sequence, but a model can.
    from onnx import helper, numpy_helper

    items = value if isinstance(value, list) else [value]
    constants = [numpy_helper.from_array(item, f"x{i}") for i, item in enumerate(items)]
    op = "Identity" if items is not value else "SequenceConstruct" if items else "SequenceEmpty"
    maker = _one_node_model(helper.make_node(op, [c.name for c in constants], ["y"]), constants)
    return new_session(maker, {}, session_options({"opt": "none"})).run_with_ort_values(["y"], {})[
        0
    ]


def _one_node_model(node: Any, constants: list[Any]) -> bytes:
    from onnx import helper

    graph = helper.make_graph([node], "g", [], [helper.make_empty_tensor_value_info("y")])
    graph.initializer.extend(constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


@contextlib.contextmanager
def captured_stderr() -> Iterator[list[str]]:
    """Afterwards, the list holds what was written to the file descriptor."""
    said: list[str] = []
    with tempfile.TemporaryFile() as log:
        stderr = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            yield said
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
            log.seek(0)
            said.append(log.read().replace(b"\0", b"").decode(errors="replace"))  # Windows: UTF-16
