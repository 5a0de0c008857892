"""Finds the one model in a folder, and what lies beside it."""

import json
import re
from pathlib import Path
from typing import Any

from reducer.files.archive import is_litter
from reducer.files.foreign import TENSORFLOW
from reducer.files.refusal import Refusal, listing
from reducer.files.text import read_text

# In order of preference. GitHub takes no .onnx attachment, so people append .txt.
MODEL_SUFFIXES = (
    (".onnx", ".onnx.txt"),
    (".onnxtxt", ".onnxtext", ".onnxjson", ".textproto", ".txtpb", ".prototxt", ".pbtxt"),
)
_SEARCH_DEPTH = 4


def find_model(folder: Path) -> Path:
    """The model nearest to the top of `folder`, if there is just one."""
    level = [folder]
    for _ in range(_SEARCH_DEPTH):
        entries = [entry for parent in level for entry in entries_of(parent)]
        found = [entry for entry in entries if entry.name == "model.onnx" and read_result(entry)]
        for suffixes in MODEL_SUFFIXES:
            found = found or [
                e for e in entries if e.name.lower().endswith(suffixes) and e.is_file()
            ]
        if len(found) == 1:
            return found[0]
        if found:
            names = listing(model.relative_to(folder) for model in found)
            raise Refusal(f"it holds several models: {names}. Give the file of one, unpacked.")
        if any(entry.name == "saved_model.pb" for entry in entries):
            raise Refusal(f"it holds {TENSORFLOW}")
        level = [entry for entry in entries if entry.is_dir() and not entry.is_symlink()]
    raise Refusal(
        f"it holds no ONNX model, but {listing(entry.name for entry in entries_of(folder))}. "
        "Give the .onnx file; tensors go to --inputs."
    )


def read_result(model: Path) -> dict[str, Any] | None:
    """The result.json beside a model, if this tool wrote it."""
    path = model.with_name("result.json")
    try:
        result = json.loads(read_text(path)) if path.is_file() else None
    except (Refusal, ValueError, RecursionError):
        return None
    return result if isinstance(result, dict) and result.get("tool") == "onnx-reduce" else None


def data_sets_in(folder: Path) -> tuple[Path, ...]:
    found = [entry for entry in folder.glob("test_data_set_*") if entry.is_dir()]
    return tuple(sorted(found, key=natural_order))


def entries_of(folder: Path) -> list[Path]:
    entries = (entry for entry in folder.iterdir() if not is_litter(Path(entry.name)))
    return sorted(entries, key=natural_order)


def natural_order(path: Path) -> list[int | str]:
    """A sort key under which input_2 comes before input_10."""
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]
