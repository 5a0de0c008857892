"""An adapter loaded by path in a process of its own, as the worker loads it."""

import functools
import importlib.util
import multiprocessing
import os
import runpy
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ADAPTERS = Path(__file__).parents[2] / "reducer" / "adapters"
WORKER = ADAPTERS.with_name("workers") / "worker_main.py"
PACKAGES = {
    "iree": "iree",
    "webgpu": "onnxruntime_ep_webgpu",
    **{name: name for name in ("openvino", "tvm", "tract", "onnxoptimizer")},
}
VARIABLES = {"glow": "GLOW_REPRO", "onnx_mlir": "ONNX_MLIR"}
SET_BY_CI = {"ort_web": "NODE_PATH", "vulkan": "VK_DRIVER_FILES"}
"""For what pip cannot install. CONTRIBUTING.md says how to get it."""


def require(name):
    """Skip where the backend is missing; CI must have all that pip can install."""
    import pytest

    if name in VARIABLES and not os.environ.get(VARIABLES[name]):
        pytest.skip(f"{VARIABLES[name]} is not set")
    if name in SET_BY_CI and not os.environ.get(SET_BY_CI[name]):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{SET_BY_CI[name]} is not set")
    if name in PACKAGES and importlib.util.find_spec(PACKAGES[name]) is None:
        missing = f'{PACKAGES[name]} is not installed: pip install ".[all]"'
        (pytest.fail if os.environ.get("CI") else pytest.skip)(missing)


class Hosted:
    """`hosted.switches(...)` calls the adapter's function of that name."""

    def __init__(self, name, folder):
        self.name, self._folder = name, str(folder)
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._pool.shutdown()

    def __getattr__(self, function):
        return functools.partial(self._submit, _call, function)

    def runs(self, model, feed_sets, options=None):
        """Compile once, and return the outputs for each set of feeds."""
        return self._submit(_runs, str(model), feed_sets, options or {})

    def outputs(self, model, feeds, **options):
        return self.runs(model, [feeds], options)[0]

    def has(self, declaration):
        return self._submit(_has, declaration)

    def modules(self):
        return self._submit(_modules)

    def _submit(self, job, *arguments):
        return self._pool.submit(_in_new_folder, self._folder, job, self.name, *arguments).result()


@functools.cache
def _load(name):
    return runpy.run_path(str(WORKER))["load_adapter"](str(ADAPTERS / f"{name}.py"))


def _in_new_folder(folder, job, name, *arguments):
    os.chdir(tempfile.mkdtemp(dir=folder))
    return job(_load(name), *arguments)


def _call(adapter, function, *arguments):
    return getattr(adapter, function)(*arguments)


def _runs(adapter, model, feed_sets, options):
    compiled = adapter.compile(model, options)
    return [adapter.run(compiled, feeds) for feeds in feed_sets]


def _has(adapter, declaration):
    return hasattr(adapter, declaration)


def _modules(adapter):
    return {name for name, module in sys.modules.items() if module is not None}
