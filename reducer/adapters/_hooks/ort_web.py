"""The switches of onnxruntime-web, whose optimizer is ONNX Runtime's."""

import contextlib
import functools
import json
import subprocess
import tempfile
from pathlib import Path

from .. import ort, ort_web
from ..ort_web import INSTALL, OPTIONS, Options, compile, run
from . import ort_passes

__all__ = ["INSTALL", "OPTIONS", "compile", "run"]


def version(options: Options) -> str:
    release = ort_web.version(options)
    if names := ort_web.disabled(options):
        log = _log({**options, "opt": "all", "disable": ""}, ort.RELU, [])
        for name in names if (known := ort_passes.known_switches(log)) else ():
            ort.require_known(name, known, f"{name!r} is no pass or rewrite rule", release)
    return release


def declarations(options: Options) -> dict[str, str]:
    return {"INSTALL": f"{INSTALL}@{ort_web.version(options)}"}


def switches(model: str, options: Options) -> list[str]:
    return ort_passes.find_switches(model, functools.partial(_log, options))


def switch_off(options: Options, names: list[str]) -> Options:
    return {**options, "disable": "+".join(dict.fromkeys([*ort_web.disabled(options), *names]))}


def workaround(options: Options, names: list[str]) -> str:
    settings = json.dumps(ort_web.settings(switch_off(options, names)))
    return f"await ort.InferenceSession.create(model, {settings});"


def _log(options: Options, model: str | bytes, off: list[str]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(content := model, bytes):
            Path(model := f"{folder}/model.onnx").write_bytes(content)
        with contextlib.suppress(RuntimeError, subprocess.CalledProcessError):
            ort_web.load(ort_web.Compiled(str(model), switch_off(options, off)), log_level=0)
    return ort_web.node(options).log
