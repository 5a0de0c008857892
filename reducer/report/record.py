"""result.json: the record of a run. docs/results.md describes every key."""

import json
import platform
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.store import Value
from reducer.oracle.compare import Tolerance, side_by_side
from reducer.oracle.failure import Failure
from reducer.report.folder import RESULT, TOOL, files_in
from reducer.version import __version__

FORMAT = 1

Record = dict[str, Any]


def write_record(folder: Path, record: Record) -> Record:
    """Write the record last: it lists the files beside it, which marks them as ours."""
    files = sorted({*files_in(folder), RESULT})
    whole = {"format": FORMAT, "tool": TOOL, **record, "files": files}
    (folder / RESULT).write_text(json.dumps(whole, indent=2, allow_nan=False) + "\n", "utf-8")
    return whole


def bug_identity(record: Mapping[str, Any]) -> tuple[object, ...]:
    """Equal for two results that show the same bug, as far as their records can tell."""
    fault = record.get("fault") or {}
    operators = sorted(node["op_type"] for node in record.get("nodes", ()))
    classes = sorted({each["category"] for each in record.get("wrong_outputs", ())})
    return record["status"], record["kind"], fault.get("pattern"), *operators, *classes


def environment(backend: str, reference: str | None) -> Record:
    """`backend` and `reference` are their versions."""
    return {
        "versions": {
            TOOL: __version__,
            "backend": backend,
            "reference": reference,
            "onnx": metadata.version("onnx"),
            "numpy": metadata.version("numpy"),
            "python": platform.python_version(),
        },
        "platform": {
            "system": platform.system(),
            "release": platform.release(),
            "machine": platform.machine(),
        },
    }


def describe_nodes(case: Case, origins: Mapping[str, tuple[str | None, int]]) -> list[Record]:
    """Each remaining node with its place in the user's model; null for one that a pass made."""
    described = []
    for node in walk.all_nodes(case.model):
        if not walk.is_constant(node):
            name, index = origins.get(node.name, (None, None))
            described.append(
                {
                    "name": node.name,
                    "op_type": node.op_type,
                    "inputs": list(node.input),
                    "outputs": list(node.output),
                    "original_name": name,
                    "original_index": index,
                }
            )
    return described


def describe_failure(
    failure: Failure,
    expected: Mapping[str, Value],
    got: Mapping[str, Value],
    tolerances: Mapping[str, Tolerance],
) -> Record:
    """`got` may be empty, where the backend's values are not at hand."""
    fault = failure.fault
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
            "pattern": failure.pattern,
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
