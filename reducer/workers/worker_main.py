"""The program that a worker process runs: it loads one adapter and serves requests.

A leaf, started by path in any interpreter that has numpy and the backend.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

if sys.platform != "win32":
    import resource

MUCH_BYTES = 2**27
FLAGS = ("CONSTANT_SHAPES", "COMPILES_IN_RUN", "SLOW_COMPILE", "ORDER_SENSITIVE", "CALIBRATES",
         "SLOW_FIRST_RUN", "SINGLE_THREADED")  # fmt: skip
HOOKS = ("caveats", "switches", "switch_off", "workaround", "inspect", "find_overwrite",
         "command_line", "lower_precision", "kernels", "device", "session_code")  # fmt: skip


def load(name: str, path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@functools.cache
def load_leaves() -> tuple[ModuleType, ModuleType]:
    """`wire` and `faults`. Our folder leaves the path, so that it shadows none of a backend's."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    wire = load("onnx_reduce_wire", os.path.join(here, "wire.py"))
    return wire, load("onnx_reduce_faults", os.path.join(here, "faults.py"))


@functools.cache
def load_adapter(path: str) -> ModuleType:
    """With its part in `_hooks`, if it has one. No __pycache__ is left beside a user's adapter."""
    folder, name = os.path.split(path)
    if os.path.isfile(os.path.join(folder, "_hooks", name)):
        load("onnx_reduce_adapters", os.path.join(folder, "__init__.py"))
        return importlib.import_module(f"onnx_reduce_adapters._hooks.{name.removesuffix('.py')}")
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        return load("onnx_reduce_adapter", path)
    finally:
        sys.dont_write_bytecode = before


def in_output_order(result: Any, names: list[str]) -> list[Any]:
    if isinstance(result, dict):
        result = [result[name] for name in names]
    values = list(result) if isinstance(result, (list, tuple)) else [result]
    if len(values) != len(names):
        raise ValueError(f"the backend returned {len(values)} outputs for {len(names)}")
    return list(map(maps_as_pairs, values))


def maps_as_pairs(value: Any) -> Any:
    """Each dict as `[keys, values]`, sorted by key. ZipMap alone makes maps, always of float32."""
    if isinstance(value, (list, tuple)):
        return list(map(maps_as_pairs, value))
    if not isinstance(value, dict):
        return value
    keys = sorted(value)
    kind = object if keys and isinstance(keys[0], (str, bytes)) else np.int64
    values = np.array([value[key] for key in keys])
    return [np.array(keys, kind), values.astype(np.float32) if values.dtype == float else values]


class Server:
    def __init__(self, wire: ModuleType, home: str) -> None:
        self.wire, self.home, self.folder = wire, home, ""
        self.adapter: Any = None
        self.kept: dict[tuple[bytes, str], Any] = {}

    def load(self, path: str, options: dict[str, str], role: str) -> Iterator[Any]:
        adapter = self.adapter = load_adapter(path)
        if role == "transform":
            leaf = os.path.join(os.path.dirname(os.path.abspath(__file__)), "transform_adapter.py")
            adapter = self.adapter = load("onnx_reduce_transform", leaf).TransformAdapter(adapter)
        for name in ("compile", "run"):
            if not callable(getattr(adapter, name, None)):
                raise RuntimeError(f"the adapter defines no function `{name}`")
        yield {
            "options": getattr(adapter, "OPTIONS", None),
            "install": getattr(adapter, "INSTALL", ""),
            "hooks": [hook for hook in HOOKS if hasattr(adapter, hook)],
        }
        version = str(adapter.version(options)) if hasattr(adapter, "version") else ""
        changed = adapter.declarations(options) if hasattr(adapter, "declarations") else {}
        yield {
            "version": version,
            "install": changed.get("INSTALL", getattr(adapter, "INSTALL", "")),
            **{f.lower(): bool(changed.get(f, getattr(adapter, f, False))) for f in FLAGS},
        }

    def run(
        self,
        model: str,
        options: dict[str, str],
        feeds: Any,
        outputs: list[str],
        spills: list[str],
        earlier: Any,
        stays_compiled: bool = False,
    ) -> Iterator[Any]:
        """Answers once when compiled, then once for each run. `spills[0]` belongs to the feeds."""
        self.enter_fresh_folder()
        values = self.wire.unpack(feeds, spills[0])
        earlier = earlier and self.wire.unpack(earlier, f"{spills[0]}-earlier")
        started = time.perf_counter()
        build = self.compiled_once if stays_compiled else self.adapter.compile
        compiled = build(model, dict(options))
        seconds = time.perf_counter() - started
        yield seconds, getattr(self.adapter, "fallback", lambda _: None)(compiled)
        before = peak_bytes()
        if earlier:
            self.adapter.run(compiled, writable(earlier))
        for spill in spills[1:]:
            started = time.perf_counter()
            result = self.adapter.run(compiled, writable(values))
            seconds = time.perf_counter() - started
            packed = self.wire.pack(in_output_order(result, outputs), spill)
            del result  # or the next run would have two sets of outputs in memory
            yield seconds, peak_bytes() - before, packed

    def compiled_once(self, model: str, options: dict[str, str]) -> Any:
        """The file's bytes tell one model from another, as weights are named by their hashes."""
        with open(model, "rb") as file:
            key = file.read(), repr(options)
        if key not in self.kept:
            self.kept.clear()  # first, so that two are never in memory
            self.kept[key] = self.adapter.compile(model, options)
        return self.kept[key]

    def call(self, hook: str, arguments: list[Any], spill: str) -> Iterator[Any]:
        self.enter_fresh_folder()
        yield getattr(self.adapter, hook)(
            *(
                writable(self.wire.unpack(value, f"{spill}-{at}")) if packed else value
                for at, (packed, value) in enumerate(arguments)
            )
        )

    def enter_fresh_folder(self) -> None:
        with contextlib.suppress(OSError):
            if os.getcwd() == self.folder and not os.listdir():  # most backends write nothing
                return
        previous, self.folder = self.folder, os.path.realpath(tempfile.mkdtemp(dir=self.home))
        os.chdir(self.folder)
        if previous:
            shutil.rmtree(previous, ignore_errors=True)


def writable(value: Any) -> Any:
    """Copies, so that a backend that writes to its inputs cannot change the next run's."""
    if isinstance(value, dict):
        return {name: writable(item) for name, item in value.items()}
    if isinstance(value, list):
        return [writable(item) for item in value]
    return None if value is None else value.copy()


def peak_bytes() -> int:
    """The most memory that this process has had, where that is known."""
    if sys.platform != "linux":
        return 0
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


@functools.cache
def memory_trimmer() -> Callable[[int], object]:
    """glibc keeps what a large model has freed, for as long as the worker waits."""
    try:
        return importlib.import_module("ctypes").CDLL(None).malloc_trim  # type: ignore[no-any-return]
    except (ImportError, AttributeError):  # a Python without ctypes, or another C library
        return lambda pad: None


def serve(home: str) -> None:
    if sys.platform != "win32":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    wire, faults = load_leaves()
    connection, server = wire.accept(), Server(wire, home)
    with contextlib.suppress(EOFError, ConnectionError):  # the reducer has let us go
        while True:
            method, arguments = connection.recv()
            try:
                for reply in getattr(server, method)(*arguments):
                    connection.send((True, reply))
            except BaseException as error:  # Rust panics and sys.exit() are no Exception
                connection.send((False, faults.describe_exception(error)))
            if peak_bytes() > MUCH_BYTES:
                memory_trimmer()(0)
    os._exit(0)


if __name__ == "__main__":
    serve(sys.argv[1])
