"""tract, Sonos's inference engine. A panic in it aborts the process."""

import contextlib
import io
import json
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Options = dict[str, str]

INSTALL = "pip install tract"
OPTIONS: dict[str, str] = {}
CONSTANT_SHAPES = True

LIMITS = re.compile(
    r"(?i)unimplemented|unsupported|not (yet )?(supported|implemented)|(does not|only) support|"
    r"(must|to) be (a )?(const|known)|as a constant|input is variable|Unknown DatumType|"
    r"has no type value|Source node without a determined fact"
)


class Compiled(NamedTuple):
    model: str
    runnables: dict[tuple[str, ...], Any]  # By the input facts that tract had to be told.


def version(options: Options) -> str:
    tract = _import()
    if not hasattr(tract, "Tensor"):
        raise ValueError("before 0.23, its Python package reads every output as float32")
    return str(tract.version())


def compile(model: str, options: Options) -> Compiled:
    with _classified():
        loaded = _import().onnx().load(model)
        if _lacks_facts(loaded):
            return Compiled(model, {})  # It is built once the feeds show the shapes.
        return Compiled(model, {(): loaded.into_model().into_runnable()})


def run(compiled: Compiled, feeds: dict[str, Any]) -> list[Any]:
    for value in feeds.values():
        if not isinstance(value, np.ndarray | np.generic):
            raise NotImplementedError("inputs that are sequences or optionals")
        if value.dtype.kind not in "biuf" or value.dtype.type.__module__ != "numpy":
            raise NotImplementedError(f"inputs of type {value.dtype}")
    arrays = [np.asarray(value) for value in feeds.values()]
    facts = () if () in compiled.runnables else tuple(map(_fact, arrays))
    with _classified():
        if facts not in compiled.runnables:
            loaded = _import().onnx().load(compiled.model)
            for index, fact in enumerate(facts):
                loaded.set_input_fact(index, fact)
            compiled.runnables[facts] = loaded.into_model().into_runnable()
        return [_to_numpy(tensor) for tensor in compiled.runnables[facts].run(arrays)]


def inspect(model: str, options: Options) -> dict[str, str]:
    tract = _import()
    with tempfile.TemporaryDirectory(dir=".") as folder:
        target = Path(folder, "model")
        try:
            tract.nnef().write_model_to_dir(tract.onnx().load(model).into_model(), target)
        except tract.TractError:
            return {}
        return {"graph.nnef": (target / "graph.nnef").read_text(encoding="utf-8")}


def kernels(model: str, options: Options) -> list[str]:
    runnable = _import().onnx().load(model).into_model().into_runnable()
    nodes = sorted(
        json.loads(runnable.profile_json(None))["nodes"], key=lambda n: n["qualified_id"]
    )
    return [node["op_name"] for node in nodes if node["op_name"] not in ("Source", "Const")]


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
    command = ["tract", "../model.onnx"]
    with contextlib.suppress(_import().TractError):
        if _lacks_facts(_import().onnx().load(model)):
            command += ["--input-facts-from-bundle", "io.npz"]
    command += ["-O", "run", "--input-from-bundle", "io.npz"]
    if expected:
        command += ["--assert-output-bundle", "io.npz"]
    return {"commands": [command], "files": {"io.npz": archive.getvalue()}}


def _import() -> Any:
    os.environ["RUST_BACKTRACE"] = "0"  # Otherwise every message carries one.
    import tract

    return tract


def _lacks_facts(loaded: Any) -> bool:
    """Whether an input has a nameless dimension or no rank; so has one that is also an output."""
    facts = (str(loaded.input_fact(index)) for index in range(loaded.input_count()))
    return any("?" in fact or ".." in fact for fact in facts)


def _fact(array: Any) -> str:
    kind = "bool" if array.dtype.kind == "b" else f"{array.dtype.kind}{8 * array.itemsize}"
    return ",".join([*map(str, array.shape), kind])


@contextlib.contextmanager
def _classified() -> Iterator[None]:
    """Lead with the operator and the root of tract's chain of causes."""
    try:
        yield
    except _import().TractError as error:
        text = str(error).strip()
        root = re.split(r"\n\s*\d+: |Caused by:\s*(?:0: )?", text)[-1].splitlines()[0]
        operators = re.findall(
            r'(?:#\d+ "(?:.|\n)*?" |Building node .*\()(\w+(?:\([\w.]+\))?)', text
        )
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
