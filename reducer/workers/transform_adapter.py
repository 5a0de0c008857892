"""Makes a transform's file look like an adapter, whose `run` writes the rewritten model.

A leaf: workers load it by path, and result folders carry a copy for `repro.py`.
"""

from __future__ import annotations

import difflib
import inspect
import os
import re
import subprocess
import traceback
from typing import Any

import numpy as np

TARGET = "-o"
"""The option that says where to write. No SPEC can spell it."""
INVALID = "its output is invalid"
_FRAMES_SHOWN = 4
_FLOATS = ("float16", "bfloat16", "float32", "float64")


class TransformAdapter:
    COMPILES_IN_RUN = True
    SLOW_COMPILE = True  # so a worker is replaced after an error, and not tried on a Relu

    def __init__(self, tool: Any) -> None:
        if not callable(getattr(tool, "transform", None)):
            raise RuntimeError("the file defines no function `transform`")
        self._tool = tool
        parameters = inspect.signature(tool.transform).parameters.values()
        self._arguments = max(1, sum(each.default is each.empty for each in parameters))
        self.CALIBRATES = self._arguments > 2
        self.INSTALL = getattr(tool, "INSTALL", "")
        self.OPTIONS = getattr(tool, "OPTIONS", None)
        if hasattr(tool, "switches"):
            self.switches = lambda model, options: list(tool.switches(_plain(options)))
            self.switch_off = _with_disabled
        if hasattr(tool, "code"):
            self.workaround = lambda options, names: tool.code(_with_disabled(options, names))

    def version(self, options: dict[str, str]) -> str:
        tool, options = self._tool, _plain(options)
        version = str(tool.version(options)) if hasattr(tool, "version") else ""
        if hasattr(tool, "switches"):
            known = list(tool.switches(options))
            for name in options.get("disable", "").split():
                if name.removeprefix("enable_") not in known and name not in known:
                    close = difflib.get_close_matches(name, known, n=1) or known
                    raise RuntimeError(f"disable={name} is unknown: use {', '.join(close)}")
        return version

    def compile(self, model: str, options: dict[str, str]) -> tuple[str, dict[str, str]]:
        return model, options

    def run(self, compiled: tuple[str, dict[str, str]], feeds: dict[str, Any]) -> list[None]:
        import onnx

        path, options = compiled
        model = onnx.load(path)
        inputs, outputs = _ports(model)
        try:
            made = self._tool.transform(*(model, _plain(options), feeds)[: self._arguments])
        except subprocess.CalledProcessError:
            raise
        except Exception as error:
            raise _by_its_root(error) from None
        made = _as_model(made)
        _require_same_ports(made, inputs, outputs)
        try:
            onnx.save(made, options[TARGET])
        except Exception:  # a protobuf ends at 2 GB
            onnx.save(made, options[TARGET], save_as_external_data=True)
        return [None] * len(outputs)


def retyped(value: Any, dtype: Any) -> Any:
    """A converter may rightly make the inputs and outputs 16-bit floats too."""
    if not isinstance(value, np.ndarray) or dtype is None:
        return value
    names = {value.dtype.name, np.dtype(dtype).name}
    with np.errstate(over="ignore"):
        return value.astype(dtype) if names <= {*_FLOATS} and names & {*_FLOATS[:2]} else value


def _plain(options: dict[str, str]) -> dict[str, str]:
    """As the tool gets them: the names in `disable` are separated by spaces."""
    plain = {key: value for key, value in options.items() if key != TARGET}
    if "disable" in plain:
        plain["disable"] = " ".join(dict.fromkeys(re.findall(r"[^,;+\s]+", plain["disable"])))
    return plain


def _with_disabled(options: dict[str, str], names: list[str]) -> dict[str, str]:
    disabled = " ".join([options.get("disable", ""), *names])
    return _plain({**options, "disable": disabled} if names else options)


def _by_its_root(error: BaseException) -> Exception:
    """Pass managers wrap an exception in others, which say the same for every bug."""
    chain = [error]
    while True:
        last = chain[-1]
        cause = last.__cause__ or (None if last.__suppress_context__ else last.__context__)
        if cause is None or cause in chain:
            break
        chain.append(cause)
    *outer, root = chain
    if isinstance(root, NotImplementedError):
        return root
    frames = list(traceback.walk_tb(root.__traceback__))
    place = ""
    for frame, _ in frames[-1:]:
        owner = type(frame.f_locals["self"]).__name__ if "self" in frame.f_locals else ""
        place = f" in {owner}{'.' * bool(owner)}{frame.f_code.co_name}"
    lines = [f"{type(root).__name__}{place}: {str(root).strip()}"]
    for each in traceback.extract_tb(root.__traceback__)[-_FRAMES_SHOWN:]:
        if each.filename != __file__:
            lines.append(f"  {os.path.basename(each.filename)}:{each.lineno}: {each.line}")
    for wrapper in reversed(outer):
        said = re.sub(r" at 0x\w+", "", str(wrapper))  # the same in every run
        lines.append(f"raised again as {type(wrapper).__name__}: {said:.200}")
    return RuntimeError("\n".join(lines))


def _as_model(made: Any) -> Any:
    import onnx

    if isinstance(made, onnx.ModelProto):
        return made
    if not isinstance(made, (str, os.PathLike)):
        raise RuntimeError(f"`transform` must return a model or a path, not {type(made).__name__}")
    if not os.path.exists(made):
        raise RuntimeError(f"{INVALID}: no file was written")
    try:
        return onnx.load(os.fspath(made))
    except Exception as error:
        raise RuntimeError(f"{INVALID}: it cannot be read ({error})") from None


def _ports(model: Any) -> tuple[list[str], list[str]]:
    graph = model.graph
    held = {tensor.name for tensor in graph.initializer}
    held.update(tensor.values.name for tensor in graph.sparse_initializer)
    return [i.name for i in graph.input if i.name not in held], [o.name for o in graph.output]


def _require_same_ports(made: Any, inputs: list[str], outputs: list[str]) -> None:
    """It may drop an input, and reorder or add outputs."""
    needed, given = _ports(made)
    if lost := [name for name in outputs if name not in given]:
        raise RuntimeError(f"{INVALID}: it lacks the model's output {lost[0]!r}")
    if new := [name for name in needed if name not in inputs]:
        raise RuntimeError(f"{INVALID}: it needs a new input {new[0]!r}")
