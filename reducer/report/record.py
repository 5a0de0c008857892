"""result.json: the record of a run. docs/reference/results.md describes every key."""

import contextlib
import json
import platform
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.store import Value
from reducer.oracle.compare import Tolerance, side_by_side
from reducer.oracle.failure import Failure
from reducer.report.folder import RESULT, TOOL, files_in
from reducer.report.privacy import Privacy
from reducer.version import __version__

FORMAT = 1

Record = dict[str, Any]

_FOREIGN_TEXT = {
    **dict.fromkeys(("model", "inputs", "backend", "reference", "notes", "warnings"), ()),
    **dict.fromkeys(("versions", "platform", "install", "reader_must_supply"), ()),
    "fault": ("summary", "message"),
    "other_failures": ("summary",),
    "third_opinion": ("summary",),
    "cause": ("summary", "finding", "workaround", "experiments", "stale_read"),
}
"""The keys that can quote a backend or a user, each with its own such keys, or () for all."""


def shareable(record: Record, privacy: Privacy) -> Record:
    """Without this machine's paths, user and host."""

    def scrubbed(item: Any, keys: tuple[str, ...]) -> Any:
        if not keys or item is None:
            return privacy.scrub_all(item)
        if isinstance(item, list):
            return [scrubbed(each, keys) for each in item]
        return item | {key: privacy.scrub_all(item[key]) for key in keys}

    foreign = (key for key in _FOREIGN_TEXT if key in record)
    return record | {key: scrubbed(record[key], _FOREIGN_TEXT[key]) for key in foreign}


def write_record(folder: Path, record: Record) -> Record:
    """Write the record last: it lists the files beside it, which marks them as ours."""
    files = sorted({*files_in(folder), RESULT})
    whole = {"format": FORMAT, "tool": TOOL, **record, "files": files}
    (folder / RESULT).write_text(json.dumps(whole, indent=2, allow_nan=False) + "\n", "utf-8")
    return whole


def environment(backend: str, reference: str | None) -> Record:
    """`backend` and `reference` are their versions."""
    return {
        "versions": {
            TOOL: __version__,
            "backend": backend,
            "reference": reference,
            "onnx": onnx.__version__,
            "numpy": np.__version__,
            "python": platform.python_version(),
        },
        "platform": _platform(),
    }


@cache
def _platform() -> dict[str, str | None]:
    distribution = processor = None
    with contextlib.suppress(OSError):
        distribution = platform.freedesktop_os_release().get("PRETTY_NAME")
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as file:
        named = re.search(r"^model name\s*: (.+)", file.read(4096), re.MULTILINE)
        processor = named[1] if named else None
    return {
        "system": platform.system(),
        "release": platform.release(),
        "distribution": distribution,
        "machine": platform.machine(),
        "processor": processor,
    }


def describe_nodes(case: Case, origins: Mapping[str, tuple[str | None, int]]) -> list[Record]:
    """Each remaining node with its place in the user's model; null for one that a pass made."""
    described, graph = [], case.model.graph
    given = {tensor.name: tensor for tensor in graph.initializer}
    given |= {name: each for name, each in case.inputs.items() if type(each) is onnx.TensorProto}
    for node in walk.all_nodes(case.model):
        if not walk.is_constant(node):
            name, index = origins.get(node.name, (None, None))
            described.append(
                {
                    "name": node.name,
                    "op_type": node.op_type,
                    "inputs": list(node.input),
                    "outputs": list(node.output),
                    "attributes": [each.name for each in node.attribute],
                    "input_types": [_type_text(given.get(each)) for each in node.input],
                    "original_name": name,
                    "original_index": index,
                }
            )
    return described


def _type_text(tensor: onnx.TensorProto | None) -> str | None:
    if tensor is None:
        return None
    name = onnx.TensorProto.DataType.Name(tensor.data_type).lower()
    return f"{name}[{','.join(map(str, tensor.dims))}]"


def describe_failure(
    failure: Failure,
    expected: Mapping[str, Value],
    got: Mapping[str, Value],
    tolerances: Mapping[str, Tolerance],
    pattern: str,
) -> Record:
    """`got` may be empty, where the backend's values are not at hand."""
    fault, tolerances = failure.fault, failure.tolerances(tolerances)
    return {
        "kind": failure.kind,
        "symptom": failure.symptom,
        "fault": fault
        and {
            "stage": fault.stage,
            "signal": fault.signal_name or None,
            "unsupported": fault.unsupported,
            "operators": list(failure.blamed),
            "summary": str(fault),
            "message": fault.message,
            "pattern": pattern,
        },
        "wrong_outputs": [
            {
                "name": each.name,
                "category": each.category,
                "summary": each.summary,
                "fails_allclose": each.margin > 1,
                "elements": [
                    dict(zip(("index", "expected", "actual"), row, strict=True))
                    for row in side_by_side(
                        expected[each.name], got[each.name], tolerances[each.name]
                    )
                ]
                if each.name in got
                else [],
            }
            for each in failure.wrong
        ],
    }
