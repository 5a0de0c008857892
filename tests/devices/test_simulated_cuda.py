"""CUDA and TensorRT, SIMULATED after ONNX Runtime's source and the CUDA driver's header.

These tests show what the adapter asks of those libraries. They cannot show that a GPU answers so.
"""

import ctypes
import importlib.util
import sys
from types import SimpleNamespace

import onnx
import onnxruntime
import pytest

from reducer.adapters import ort
from reducer.adapters._hooks import ort as hooks
from tests.graphs import parse

CUDA, TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"
LOG = """\
[V:onnxruntime:, session_state.cc:1146 VerifyEachNodeIsAssignedToAnEp] Node placements
[V:onnxruntime:, session_state.cc:1152 VerifyEachNodeIsAssignedToAnEp]  Node(s) placed on [{}]. N: 1
[V:onnxruntime:, session_state.cc:1154 VerifyEachNodeIsAssignedToAnEp]   TRTKernel_0 (TRTKernel_0)
[V:onnxruntime:, session_state.cc:1152 VerifyEachNodeIsAssignedToAnEp]  Node(s) placed on [{}]. N: 1
[V:onnxruntime:, session_state.cc:1154 VerifyEachNodeIsAssignedToAnEp]   Conv (/a (b)/Conv_token_3)
"""


@pytest.fixture
def build(monkeypatch, tmp_path):
    """An onnxruntime-gpu that only logs where its nodes are, as older releases do."""

    class Session:
        def __init__(self, model, settings, providers, provider_options, **_):
            made.sessions.append(dict(zip(providers, provider_options, strict=True)))
            self.get_providers = lambda: [name for name in providers if name not in made.broken]
            self.run = lambda *_: []
            if settings.log_severity_level == 0:
                ort.os.write(2, LOG.format(TENSORRT, CUDA).encode())

    made = SimpleNamespace(
        **{name: getattr(onnxruntime, name) for name in ("SessionOptions", "capi")},
        GraphOptimizationLevel=onnxruntime.GraphOptimizationLevel,
        __version__="1.22.0",
        __file__=str(tmp_path / "onnxruntime" / "__init__.py"),
        get_available_providers=lambda: [TENSORRT, CUDA, ort.CPU],
        preload_dlls=lambda: made.sessions.append("preloaded"),
        sessions=[],
        broken=[],
    )
    (tmp_path / "onnxruntime_gpu-1.22.0.dist-info").mkdir()
    monkeypatch.setattr(ort, "import_ort", lambda: made)
    monkeypatch.setattr(ort, "_session_class", lambda: Session)
    ort._find_providers.cache_clear()
    yield made
    ort._find_providers.cache_clear()


def test_each_provider_of_a_list_gets_its_own_options_after_the_libraries_are_loaded(build):
    options = {"provider": "tensorrt+CUDA", "provider.trt_fp16_enable": "1"}
    ort.version(options | {"provider.cuda.use_tf32": "0", "provider.device_id": "1"})
    trt, cuda = {"trt_fp16_enable": "1", "device_id": "1"}, {"use_tf32": "0", "device_id": "1"}
    assert build.sessions == ["preloaded", {TENSORRT: trt, CUDA: cuda}]


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"provider": "cpu+cuda"}, "cpu last"),
        ({"provider": "cuda+CUDAExecutionProvider"}, "each provider once"),
        ({"provider": ""}, "each provider once"),
        ({"provider": "cuda", "provider.tensorrt.x": "1"}, "provider= does not name"),
        ({"provider": "dml"}, "install the build onnxruntime-directml, or use one of Tensorrt"),
    ],
)
def test_bad_lists_are_refused(build, options, remedy):
    with pytest.raises(ValueError, match=remedy):
        ort.version(options)


def test_tensorrt_that_does_not_start_is_not_passed_over_for_cuda(build):
    build.broken.append(TENSORRT)
    with pytest.raises(ValueError, match=f"lone Relu.* {TENSORRT} could not start"):
        ort.version({"provider": "tensorrt+cuda"})


def test_a_release_without_preload_dlls_gets_the_libraries_from_pip(build, monkeypatch, tmp_path):
    del build.preload_dlls
    libraries = ["cublas/lib/libcublasLt.so.12", "cublas/lib/libcublas.so.12"]
    for library in (paths := [tmp_path / "nvidia" / each for each in libraries]):
        library.parent.mkdir(parents=True, exist_ok=True)
        library.touch()
    monkeypatch.setattr(ctypes, "CDLL", (loaded := []).append)
    ort.version({"provider": "cuda"})
    assert loaded == list(map(str, paths))


def test_nodes_that_tensorrt_leaves_to_cuda_are_named(build):
    left = ort.fallback(ort.compile("model.onnx", {"provider": "tensorrt+cuda"}))
    assert left == {"nodes": {"/a (b)/Conv": "CUDA"}, "device_unused": False}


def test_tf32_is_switched_off_in_cuda_wherever_it_stands_in_the_list(build, tmp_path):
    onnx.save(parse("g (float[2,2] x) => (float[2,2] y) { y = MatMul(x, x) }"), tmp_path / "m.onnx")
    options = {"provider": "tensorrt+cuda"}
    settings = list(hooks.lower_precision(tmp_path / "m.onnx", options))
    assert f"[{TENSORRT!r}, ({CUDA!r}, {{'use_tf32': '0'}})]" in hooks.workaround(options, settings)
    for given in (
        hooks.switch_off(options, settings),
        {"provider": "cuda", "provider.use_tf32": "1"},
    ):
        assert not hooks.lower_precision(tmp_path / "m.onnx", given)


def test_the_report_gets_the_gpu_wheel_and_tensorrt_gets_time_to_build(build):
    cuda, tensorrt = (hooks.declarations({"provider": name}) for name in ("cuda", "tensorrt+cuda"))
    assert cuda["INSTALL"] == "pip install 'onnxruntime-gpu[cuda,cudnn]==1.22.0'"
    assert (cuda["SLOW_COMPILE"], tensorrt["SLOW_COMPILE"]) == (False, True)
    assert cuda["SLOW_FIRST_RUN"]


def test_the_driver_is_asked_about_the_device_that_is_named(build, monkeypatch):
    def put(reference, value):
        reference._obj.value = value

    driver = SimpleNamespace(
        cuDriverGetVersion=lambda release: put(release, 12040),
        cuDeviceGet=lambda handle, ordinal: put(handle, ordinal),
        cuDeviceGetName=lambda name, _, at: setattr(name, "value", b"GPU %d" % at.value),
        cuDeviceGetAttribute=lambda number, which, _: put(number, {75: 8, 76: 6}[which]),
        cuMemGetInfo_v2=lambda free, total: put(free, 7 << 30),
        **dict.fromkeys(
            ("cuInit", "cuDevicePrimaryCtxRetain", "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2"),
            lambda *_: 0,
        ),
    )
    monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)
    found = hooks.device({"provider": "cuda", "provider.device_id": "1"})
    assert (found["name"], found["free_bytes"]) == ("GPU 1, compute capability 8.6", 7 << 30)
    assert found["driver"].endswith("for CUDA 12.4")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its workers")
@pytest.mark.parametrize(("provider", "imports"), [("cuda", 0), ("shared", 1)])
def test_a_cuda_build_is_not_imported_before_the_fork(monkeypatch, tmp_path, provider, imports):
    (tmp_path / "capi").mkdir()
    (tmp_path / "capi" / f"libonnxruntime_providers_{provider}.so").touch()
    found, calls = SimpleNamespace(origin=str(tmp_path / "__init__.py")), []
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: found)
    monkeypatch.setattr(ort, "import_ort", lambda: calls.append("import"))
    hooks.preload()
    assert len(calls) == imports
