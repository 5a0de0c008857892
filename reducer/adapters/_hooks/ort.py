"""ONNX Runtime's switches, and what else a report says of it."""

import contextlib
import functools
import importlib.util
import mmap
import os
import shlex
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import ort
from ..ort import CPU, INSTALL, OPTIONS, Options, compile, fallback, run
from . import ort_passes
from .ort_device import device, wheels_beside

__all__ = ["INSTALL", "OPTIONS", "compile", "device", "fallback", "run"]

ENGINE_BUILDERS = ("tensorrt", "nvtensorrtrtx", "migraphx")  # They take seconds for any model.
# As {the setting that ends it: (provider, operators, what happens)}.
LOWER_PRECISION = {
    "session.x64quantprecision=1": (
        CPU,
        "DequantizeLinear Integer QLinear QGemm DynamicQuantize",
        "ONNX Runtime adds pairs of 8-bit products in 16 bits on x86 processors without VNNI, "
        "which saturates",
    ),
    "session.qdq_matmulnbits_accuracy_level=1": (
        CPU,
        "DequantizeLinear",
        "ONNX Runtime turns a MatMul with quantized weights into MatMulNBits, which rounds the "
        "other operand to 8 bits too",
    ),
    "provider.cuda.use_tf32=0": (
        "CUDAExecutionProvider",
        "MatMul Gemm Conv Einsum Attention LSTM GRU RNN",
        "ONNX Runtime multiplies float32 as TF32 on CUDA",
    ),
}


def preload() -> None:
    """A CUDA build may open its device as it is imported, and that does not survive a fork."""
    package = importlib.util.find_spec("onnxruntime")
    if package and not any(Path(package.origin or "").parent.glob("capi/*providers_cuda*")):
        ort.import_ort()


def version(options: Options) -> str:
    release = ort.version(options)
    _check_disabled(options)
    return release


def declarations(options: Options) -> dict[str, Any]:
    if not ort.on_device(options):
        # A library of custom operators may start threads of its own.
        return {
            "SINGLE_THREADED": options.get("threads", "1") == "1" and "custom_ops" not in options
        }
    package, names = ort.import_ort(), ort.providers(options)
    builds = wheels_beside(package, f"onnxruntime_*-{package.__version__}")
    build = next(
        (each for each in builds if "-ep-" not in each), f"onnxruntime=={package.__version__}"
    )
    brings_cuda = hasattr(package, "preload_dlls")
    wheels = [build.replace("-gpu==", "-gpu[cuda,cudnn]==") if brings_cuda else build]
    for name, (plugin, _) in ort.REGISTERED.items():
        wheels += wheels_beside(plugin, f"{plugin.__name__}*") if plugin and name in names else []
    slow = any(ort.plain_name(name) in ENGINE_BUILDERS for name in names)
    install = shlex.join(["pip", "install", *wheels])
    # Shaders are compiled, algorithms chosen and engines built once the shapes are known.
    return {"INSTALL": install, "SLOW_COMPILE": slow, "SLOW_FIRST_RUN": True}


def switches(model: str, options: Options) -> list[str]:
    def find(each_apart: bool) -> list[str]:
        return ort_passes.find_switches(model, functools.partial(_log, options, each_apart))

    with tempfile.TemporaryFile("w+") as answer:  # One fork will do, unless a pass crashes.
        _apart(options, lambda: print(*find(each_apart=False), file=answer, flush=True))
        answer.seek(0)
        line = answer.read()
    return line.split() if line else find(each_apart=True)


def lower_precision(model: str, options: Options) -> dict[str, str]:
    """The settings that bear on this model. Its operators' names stand in the file as they are."""
    providers = {**ort.providers(options), CPU: options}  # The CPU is behind any other.
    with open(model, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return {
            setting: reason
            for setting, (provider, operators, reason) in LOWER_PRECISION.items()
            if provider in providers
            and setting.partition("=")[0].removeprefix("provider.cuda.") not in providers[provider]
            and any(content.find(operator.encode()) >= 0 for operator in operators.split())
        }


def switch_off(options: Options, names: list[str]) -> Options:
    settings = dict(name.split("=") for name in names if name in LOWER_PRECISION)
    passes = [*ort.disabled(options), *(name for name in names if name not in LOWER_PRECISION)]
    return {
        **options,
        **settings,
        **({"disable": "+".join(dict.fromkeys(passes))} if passes else {}),
    }


def workaround(options: Options, names: list[str]) -> str:
    lines, arguments, changed = [], ["model"], switch_off(options, names)
    if entries := [name.split("=") for name in names if name.startswith("session.")]:
        lines.append("options = onnxruntime.SessionOptions()")
        lines += [f"options.add_session_config_entry({k!r}, {v!r})" for k, v in entries]
        arguments.append("options")
    if ort.on_device(options):
        arguments.append(f"providers={session_code(changed)['providers']}")
    if disabled := ort.disabled(changed):
        arguments.append(f"disabled_optimizers={disabled!r}")
    return "\n".join([*lines, f"onnxruntime.InferenceSession({', '.join(arguments)})"])


def session_code(options: Options) -> dict[str, Any]:
    """What a plain script needs for these providers: modules, statements, and `providers=`."""
    providers, imports, lines = ort.providers(options), [], []
    if any(ort.plain_name(name) in ort.ON_NVIDIA for name in providers):
        imports += ["tensorrt_libs"] * ("tensorrt_libs" in sys.modules)
        lines += ["onnxruntime.preload_dlls()"] * hasattr(ort.import_ort(), "preload_dlls")
    for name in filter(ort.REGISTERED.__contains__, providers):
        plugin, library = ort.REGISTERED[name]
        if name == ort.WEBGPU:
            imports.append("os")
            lines.append(f'os.environ["{ort.SOFTWARE_ADAPTER}"] = "1"  # if there is no GPU')
        imports += [plugin.__name__] if plugin else []
        path = f"{plugin.__name__}.get_library_path()" if plugin else repr(Path(library).name)
        lines.append(f"onnxruntime.register_execution_provider_library({name!r}, {path})")
    listed = [(name, own) if own else name for name, own in providers.items()]
    first = next(iter(providers))
    return {"imports": imports, "lines": lines, "providers": repr(listed), "first": first}


def inspect(model: str, options: Options) -> dict[str, bytes]:
    settings = ort.session_options(options)
    with tempfile.TemporaryDirectory(dir=".") as folder:
        settings.optimized_model_filepath = path = os.path.join(folder, "optimized.onnx")
        with contextlib.suppress(Exception):  # The graph may be saved before the session fails.
            ort.new_session(model, options, settings)
        if not os.path.exists(path):
            return {}
        with open(path, "rb") as file:
            return {"optimized.onnx": file.read()}


def _check_disabled(options: Options) -> None:
    entry = options.get("optimization.disable_specified_optimizers", "")
    if names := [*ort.disabled(options), *filter(None, entry.split(";"))]:
        plain = {**ort.writing_nothing(options), **ort_passes.OPT_IN, "opt": "all", "disable": ""}
        plain.pop("optimization.disable_specified_optimizers", None)
        if not (known := ort_passes.known_switches(_log(plain, False, ort.RELU, []))):
            return
        if not known.issuperset(names):  # Those of other providers, and rules newer than ours.
            known |= ort.spelt_in_build(r"\0([A-Z]\w+(?:Fusion|Elimination|Rewrite))")
        for name in names:
            ort.require_known(name, known, f"{name!r} is no pass or rewrite rule")


def _log(options: Options, apart: bool, model: str | bytes, off: list[str]) -> str:
    load = functools.partial(ort.load_verbosely, model, switch_off(options, off))
    with ort.captured_stderr() as said:
        if apart:
            _apart(options, load)
        else:
            load()
    return said[0]


def _apart(options: Options, work: Callable[[], None]) -> None:
    """In a fork where that is safe, so that we and what it wrote survive a pass that crashes."""
    if sys.platform != "linux" or ort.on_device(options):
        work()
    elif child := os.fork():
        os.waitpid(child, 0)
    else:
        try:
            work()
        finally:
            os._exit(0)
