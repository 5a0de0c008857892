"""tract, Sonos's inference engine. A panic in it aborts the process."""

import contextlib
import io
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

Options = dict[str, str]

INSTALL = "pip install tract"
OPTIONS: dict[str, str] = {}
CONSTANT_SHAPES = True

LIMITS = re.compile(
    r"(?i)unimplemented|unsupported|not (yet )?(supported|implemented)|(does not|only) support|"
    r"(must|to) be (a )?(const|known)|Source node without a determined fact"
)


def version(options: Options) -> str:
    return str(_import().version())


def compile(model: str, options: Options) -> Any:
    with _classified():
        return _import().onnx().load(model).into_model().into_runnable()


def run(compiled: Any, feeds: dict[str, Any]) -> list[Any]:
    for value in feeds.values():
        if not isinstance(value, np.ndarray | np.generic):
            raise NotImplementedError("inputs that are sequences or optionals")
        if value.dtype.kind not in "biuf" or value.dtype.type.__module__ != "numpy":
            raise NotImplementedError(f"inputs of type {value.dtype}")
    with _classified():
        return [_to_numpy(tensor) for tensor in compiled.run(list(map(np.asarray, feeds.values())))]


def inspect(model: str, options: Options) -> dict[str, str]:
    tract = _import()
    with tempfile.TemporaryDirectory(dir=".") as folder:
        target = Path(folder, "model")
        try:
            tract.nnef().write_model_to_dir(tract.onnx().load(model).into_model(), target)
        except tract.TractError:
            return {}
        return {"graph.nnef": (target / "graph.nnef").read_text(encoding="utf-8")}


def command_line(
    model: str, feeds: dict[str, Any], expected: Any, options: Options
) -> dict[str, Any]:
    """One archive of inputs and expected outputs by tensor name, as tract's maintainers ask."""
    import onnx

    if expected is not None and not isinstance(expected, dict):
        outputs = onnx.load(model, load_external_data=False).graph.output
        expected = {value.name: array for value, array in zip(outputs, expected, strict=False)}
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as npz:  # np.savez cannot take a tensor named "file".
        for name, array in {**feeds, **(expected or {})}.items():
            with npz.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                np.save(member, array, allow_pickle=False)
    command = ["tract", "../model.onnx", "-O", "run", "--input-from-bundle", "io.npz"]
    if expected:
        command += ["--assert-output-bundle", "io.npz"]
    return {"commands": [command], "files": {"io.npz": archive.getvalue()}}


def _import() -> Any:
    os.environ["RUST_BACKTRACE"] = "0"  # Otherwise every message carries one.
    import tract

    return tract


@contextlib.contextmanager
def _classified() -> Iterator[None]:
    """Lead with the operator and the root of tract's chain of causes."""
    try:
        yield
    except _import().TractError as error:
        text = str(error).strip()
        root = re.split(r"\n\s*\d+: |Caused by:\s*(?:0: )?", text)[-1].splitlines()[0]
        operators = re.findall(r'#\d+ "(?:.|\n)*?" (\w+(?:\([\w.]+\))?)', text)
        reason = f"{operators[-1]}: {root}" if operators else root
        kind = NotImplementedError if LIMITS.search(text) else RuntimeError
        raise kind(f"{reason}\n{text[:4000]}") from error


def _to_numpy(tensor: Any) -> Any:
    tract = _import()
    try:
        return tensor.to_numpy()
    except tract.TractError as error:
        if "TDim" not in str(error):
            raise
        # Shapes, and casts to int64, are symbolic integers inside tract.
        return tensor.convert_to(tract.DatumType.I64).to_numpy()
