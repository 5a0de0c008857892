"""ONNX Runtime, on any execution provider."""

import contextlib
import ctypes
import difflib
import functools
import itertools
import mmap
import os
import re
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Options = dict[str, str]

INSTALL = "pip install onnxruntime"
OPTIONS = {
    "opt": "graph optimization level: none, basic, extended or all (default)",
    "provider": "execution provider, by full or short name (default cpu)",
    "provider.": "an option of the provider, such as provider.device_id=1",
    "disable": "passes and rewrite rules to turn off, separated by , ; or +",
    "custom_ops": "path of a custom operator library",
    "threads": "threads within an operator (default 1; 0 lets ONNX Runtime choose)",
    "session.": "a session config entry, such as session.disable_prepacking=1",
    "optimization.": "a config entry, such as optimization.enable_gelu_approximation=1",
    "ep.": "a config entry for providers, such as ep.context_embed_mode=1",
    "mlas.": "a config entry for the CPU's kernels, such as mlas.disable_kleidiai=1",
}

CPU = "CPUExecutionProvider"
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
# The log names only these containers, never the rewrite rules inside them.
RULES = {
    "Level1_RuleBasedTransformer": "FuseReluClip ReluQuantRewrite ClipQuantRewrite DivMulFusion "
    "Pad_Fusion NotWhereFusion "
    "GemmSumFusion GemmTransposeFusion ConvAddFusion ConvMulFusion ConvBNFusion "
    "MatMul_BatchNormalization_Fusion LabelEncoderFusion CastElimination CastChainElimination "
    "NoopElimination ExpandElimination UnsqueezeElimination PreShapeNodeElimination "
    "EliminateSlice EliminateDropout EliminateIdentity",
    "Level2_RuleBasedTransformer": "ClipQuantRewrite ReluQuantRewrite GemmTransposeFusion",
}
# As {the setting that ends it: (providers, operators, what happens)}.
LOWER_PRECISION = {
    "session.x64quantprecision=1": (
        "CPU",
        "DequantizeLinear Integer QLinear QGemm DynamicQuantize",
        "ONNX Runtime adds pairs of 8-bit products in 16 bits on x86 processors without VNNI, "
        "which saturates",
    ),
    "session.qdq_matmulnbits_accuracy_level=1": (
        "CPU",
        "DequantizeLinear",
        "ONNX Runtime turns a MatMul with quantized weights into MatMulNBits, which rounds the "
        "other operand to 8 bits too",
    ),
    "provider.use_tf32=0": (
        "CUDA",
        "MatMul Gemm Conv Einsum Attention LSTM GRU RNN",
        "ONNX Runtime multiplies float32 as TF32 on CUDA",
    ),
}
# Passes that only exist once they are asked for.
OPT_IN = {
    "optimization.enable_gelu_approximation": "1",
    "session.enable_dq_matmulnbits_fusion": "1",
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
    r"Unsupported model IR version|official support for domain|only \*guarantees\* support"
)
# The status prefix, the model's path, a node's operands, and a source line with its signature.
NOISE = re.compile(
    r"^\[ONNXRuntimeError\] : \d+ : |Load model from .*? failed:\s*|In Node, .*? , Error |"
    r"\S+\.(?:cc|h|cpp):\d+ (?:[^(']*::[^(']*\(.*?\)(?: const)?(?: \[with .*?\])? )?"
)


class Compiled(NamedTuple):
    session: Any
    model: str
    options: Options


def preload() -> None:
    _import()


def version(options: Options) -> str:
    _settings(options)
    _provider(options)
    if options.keys() - {"opt", "threads"}:
        _check_config_keys(options)
        _check_start(options)
        _check_provider_options(options)
        _check_disabled(options)
    return str(_import().__version__)


def compile(model: str, options: Options) -> Compiled:
    try:
        return Compiled(_session(model, options, _settings(options)), model, options)
    except Exception as error:
        raise _classify(error, options, lambda plain: compile(model, plain)) from error


def run(compiled: Compiled, feeds: dict[str, Any]) -> list[Any]:
    session, model, options = compiled
    try:
        return _run(session, feeds)
    except Exception as error:
        raise _classify(error, options, lambda plain: run(compile(model, plain), feeds)) from error


def caveats(model: str, options: Options) -> list[str]:
    """Say so when the provider leaves some of the model's nodes to the CPU."""
    if _provider(options) != CPU:
        try:
            compile(model, {**options, "session.disable_cpu_ep_fallback": "1"})
        except Exception as error:
            if "fallback to CPU EP" in str(error):
                return [
                    f"{_provider(options)} leaves some or all of this model's nodes to the CPU; "
                    "session.disable_cpu_ep_fallback=1 refuses such models."
                ]
    return []


def switches(model: str, options: Options) -> list[str]:
    """The passes that change this model, and those that step in when they are off."""
    with tempfile.TemporaryFile("w+") as answer:  # One fork will do, unless a pass crashes.
        _apart(options, lambda: print(*_passes(model, options), file=answer, flush=True))
        answer.seek(0)
        line = answer.read()
    passes = line.split() if line else _passes(model, options, each_apart=True)
    names = [name for each in passes for name in RULES.get(each, each).split()]
    # A clean-up often cures a failure only by denying a fusion its pattern.
    return sorted(dict.fromkeys(names), key=lambda name: bool(re.search("Elimin|^Constant", name)))


def lower_precision(model: str, options: Options) -> dict[str, str]:
    """The settings that bear on this model. Its operators' names stand in the file as they are."""
    with open(model, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return {
            setting: reason
            for setting, (providers, operators, reason) in LOWER_PRECISION.items()
            if re.match(providers, _provider(options))
            and setting.partition("=")[0] not in options
            and any(content.find(operator.encode()) >= 0 for operator in operators.split())
        }


def switch_off(options: Options, names: list[str]) -> Options:
    settings = dict(name.split("=") for name in names if name in LOWER_PRECISION)
    passes = dict.fromkeys([*_disabled(options), *(n for n in names if n not in LOWER_PRECISION)])
    return {**options, **settings, **({"disable": "+".join(passes)} if passes else {})}


def workaround(options: Options, names: list[str]) -> str:
    lines, arguments = [], ["model"]
    settings = [name.split("=") for name in names if name in LOWER_PRECISION]
    if entries := [(key, value) for key, value in settings if key.startswith("session.")]:
        lines.append("options = onnxruntime.SessionOptions()")
        lines += [f"options.add_session_config_entry({k!r}, {v!r})" for k, v in entries]
        arguments.append("options")
    if extras := {k.partition(".")[2]: v for k, v in settings if k.startswith("provider.")}:
        arguments.append(f"providers=[({_provider(options)!r}, {extras!r})]")
    if disabled := _disabled(switch_off(options, names)):
        arguments.append(f"disabled_optimizers={disabled!r}")
    return "\n".join([*lines, f"onnxruntime.InferenceSession({', '.join(arguments)})"])


def inspect(model: str, options: Options) -> dict[str, bytes]:
    settings = _settings(options)
    with tempfile.TemporaryDirectory(dir=".") as folder:
        settings.optimized_model_filepath = path = os.path.join(folder, "optimized.onnx")
        with contextlib.suppress(Exception):  # The graph may be saved before the session fails.
            _session(model, options, settings)
        if not os.path.exists(path):
            return {}
        with open(path, "rb") as file:
            return {"optimized.onnx": file.read()}


def _import() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


def _disabled(options: Options) -> list[str]:
    return re.findall(r"[^,;+\s]+", options.get("disable", ""))


def _provider(options: Options) -> str:
    if "provider" not in options:
        return CPU
    available: list[str] = _import().get_available_providers()
    for name in available:
        if options["provider"].lower() in (name.lower(), name[: -len("ExecutionProvider")].lower()):
            return name
    raise ValueError(
        f"provider={options['provider']} is not in this build of ONNX Runtime: use one of "
        f"{', '.join(available)}, or install a build that has it"
    )


def _check_start(options: Options) -> None:
    """A provider can be listed and lack its driver. Only making a session tells."""
    settings = _settings(_writing_nothing(options))
    try:
        with _captured_stderr() as said:
            _session(RELU, options, settings).run(None, {"x": np.ones(1, np.float32)})
    except Exception as error:
        if "fallback to CPU EP" in str(error):  # It started, and has no use for a Relu.
            return
        logged = re.findall(r"\[E:onnxruntime:.*?\] (.*?)(?:\x1b|$)", said[0], re.MULTILINE)
        reason = NOISE.sub("", logged[0] if logged else str(error)).strip()
        raise ValueError(
            f"{_provider(options)} cannot run even a lone Relu. Check the options in the SPEC, "
            f"and that the provider's device, driver and libraries are installed. {reason}"
        ) from error


def _check_config_keys(options: Options) -> None:
    """ONNX Runtime ignores a key that it does not know, and has no list of them."""
    for key in options:
        # ep.NAME.KEY belongs to a provider, which may be a library of its own.
        if key.startswith(CONFIG_PREFIXES) and not re.match(r"ep\.\w+\.", key):
            spelt = _spelt_in_build(re.escape(key.partition(".")[0]) + r"\.[\w.]{4,}")
            _require_known(key, {*spelt, *CONFIG_KEYS.split()}, f"{key} is no config entry")


def _check_provider_options(options: Options) -> None:
    """Most providers refuse an option that they lack. The CPU and WebGPU ignore it."""
    provider = _provider(options)
    for key in options:
        if key.startswith("provider.") and provider == CPU:
            raise ValueError(f"{key} is of no use to {CPU}: name another with provider=")
        if key.startswith("provider.") and provider == "WebGpuExecutionProvider":
            spelt = _spelt_in_build(r"ep\.webgpuexecutionprovider\.\w+")
            if known := {f"provider.{name.rpartition('.')[2]}" for name in spelt}:
                _require_known(key, known, f"{key} is no option of the provider")


def _check_disabled(options: Options) -> None:
    entry = options.get("optimization.disable_specified_optimizers", "")
    if names := [*_disabled(options), *filter(None, entry.split(";"))]:
        everything = {**_writing_nothing(options), **OPT_IN, "opt": "all", "disable": ""}
        everything.pop("optimization.disable_specified_optimizers", None)
        known = set(re.findall(r"GraphTransformer (\S+) modified", _log(RELU, everything, [])))
        if not known:  # This build logs no passes.
            return
        known.update(*map(str.split, RULES.values()), RULES)
        if not known.issuperset(names):  # Those of other providers, and rules newer than RULES.
            known |= _spelt_in_build(r"\0([A-Z]\w+(?:Fusion|Elimination|Rewrite))")
        for name in names:
            _require_known(name, known, f"{name!r} is no pass or rewrite rule")


def _require_known(name: str, known: Collection[str], complaint: str) -> None:
    if name not in known:
        close = difflib.get_close_matches(name, known, n=2)
        hint = f"Did you mean {' or '.join(close)}?" if close else "Leave it out."
        raise ValueError(f"{complaint} in ONNX Runtime {_import().__version__}. {hint}")


@functools.cache
def _spelt_in_build(pattern: str) -> set[str]:
    """The C strings in ONNX Runtime's own libraries whose end matches."""
    found: set[bytes] = set()
    for library in Path(_import().capi.__file__).parent.glob("*onnxruntime_p*"):
        if library.suffix in (".so", ".pyd", ".dll", ".dylib"):
            with library.open("rb") as file:
                content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            with content:
                found.update(re.findall(pattern.encode() + rb"(?=\0)", content))
    return {each.decode() for each in found}


def _writing_nothing(options: Options) -> Options:
    return {key: value for key, value in options.items() if key != "ep.context_enable"}


def _settings(options: Options) -> Any:
    ort = _import()
    level, threads = options.get("opt", "all"), options.get("threads", "1")
    if level not in LEVELS:
        raise ValueError(f"opt={level} is unknown: use one of {', '.join(LEVELS)}")
    if not threads.isdecimal():
        raise ValueError(f"threads={threads} is not a whole number: use 1 or more, or 0 for all")
    settings = ort.SessionOptions()
    settings.graph_optimization_level = getattr(ort.GraphOptimizationLevel, LEVELS[level])
    settings.intra_op_num_threads = int(threads)
    settings.log_severity_level = 4  # Errors arrive as exceptions.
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
    return type("Session", (_import().InferenceSession,), {"_enable_fallback": never})


def _session(model: str | bytes, options: Options, settings: Any) -> Any:
    provider = _provider(options)
    extras = {k.partition(".")[2]: v for k, v in options.items() if k.startswith("provider.")}
    session = _session_class()(
        model, settings, [provider], [extras], disabled_optimizers=set(_disabled(options))
    )
    if provider not in session.get_providers():
        raise RuntimeError(f"{provider} could not start: check its drivers and libraries")
    return session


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
    return _import().OrtValue.ortvalue_from_numpy_with_onnx_type(data, number)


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
    if isinstance(value, _import().OrtValue):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OU":
        return _import().OrtValue.ortvalue_from_numpy(value)
    # Python cannot make an OrtValue of strings or of a sequence, but a model can.
    from onnx import helper, numpy_helper

    items = value if isinstance(value, list) else [value]
    constants = [numpy_helper.from_array(item, f"x{i}") for i, item in enumerate(items)]
    op = "Identity" if items is not value else "SequenceConstruct" if items else "SequenceEmpty"
    maker = _one_node_model(helper.make_node(op, [c.name for c in constants], ["y"]), constants)
    return _session(maker, {}, _settings({"opt": "none"})).run_with_ort_values(["y"], {})[0]


def _one_node_model(node: Any, constants: list[Any]) -> bytes:
    from onnx import helper

    graph = helper.make_graph([node], "g", [], [helper.make_empty_tensor_value_info("y")])
    graph.initializer.extend(constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


def _passes(model: str, options: Options, each_apart: bool = False) -> list[str]:
    found: dict[str, None] = {}
    trials: list[list[str]] = [[]]
    log = functools.cache(lambda *off: _log(model, options, list(off), apart=each_apart))
    for off in trials:
        new = [name for name in _active_passes(log(*off), options, off) if name not in found]
        found.update(dict.fromkeys(new))
        trials += [[*off, name] for name in new] + ([list(found)] if new else [])
    # A few passes are part of loading a model, and run whatever is disabled.
    mandatory = re.findall(r"GraphTransformer (\S+) modified", log(*found))
    return [name for name in found if name not in mandatory]


def _active_passes(log: str, options: Options, off: list[str]) -> list[str]:
    active = re.findall(r"GraphTransformer (\S+) modified: 1", log)
    steps = re.findall(r"(?:Applying graph transformer|GraphTransformer) (\S+) (.*)", log)
    if "Session successfully initialized" in log or not steps:
        return active
    last, outcome = steps[-1]
    if "status: OK" not in outcome:
        return [*active, last]  # It failed, or was announced and never reported.
    if "Applying graph transformer" in log:
        return active
    # Older releases announce nothing, so suspect the pass that was due next.
    order = re.findall(r"GraphTransformer (\S+) modified", _log(RELU, options, off, apart=True))
    return active + [name for before, name in itertools.pairwise(order) if before == last]


def _log(model: str | bytes, options: Options, off: list[str], apart: bool = False) -> str:
    """What ONNX Runtime logs while it loads the model with these passes off."""
    settings = _settings(options)
    settings.log_severity_level = 0

    def load() -> None:
        with contextlib.suppress(Exception):
            _session(model, switch_off(options, off), settings)

    with _captured_stderr() as said:
        if apart:
            _apart(options, load)
        else:
            load()
    return said[0]


@contextlib.contextmanager
def _captured_stderr() -> Iterator[list[str]]:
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


def _apart(options: Options, work: Callable[[], None]) -> None:
    """In a fork where that is safe, so that we and what it wrote survive a pass that crashes."""
    if sys.platform != "linux" or _provider(options) != CPU:
        work()
    elif child := os.fork():
        os.waitpid(child, 0)
    else:
        try:
            work()
        finally:
            os._exit(0)
