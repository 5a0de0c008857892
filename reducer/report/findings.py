"""What the experiments found, as files of the result and as keys of its record."""

import shlex
from dataclasses import asdict
from pathlib import Path

from reducer.explain.backend_view import BackendView
from reducer.explain.cause import Cause
from reducer.explain.neighbour import Neighbour
from reducer.explain.opinion import Opinion
from reducer.graph import walk
from reducer.graph.save import save_model
from reducer.report.privacy import Privacy
from reducer.report.record import Record
from reducer.report.reproducer import write_values

BACKEND, GOOD_INPUTS = "backend", "good_inputs"


def describe_cause(cause: Cause, opinion: Opinion | None = None) -> Record:
    stale, good, summary = cause.stale_read, cause.good, cause.summary
    if opinion and opinion.supports == "backend":
        summary = f"The reference may be the wrong one, but measured against it: {summary}"
    return {
        "summary": summary,
        "finding": cause.summary,
        "first_wrong_node": cause.inner_node or cause.first_wrong_node,
        "first_wrong_inside": cause.first_wrong_node if cause.inner_node else None,
        "first_wrong_tensor": cause.first_wrong_tensor,
        "wrong_alone": cause.wrong_alone,
        "bystanders": list(cause.bystanders),
        "passes": list(cause.passes),
        "passes_for_original": list(cause.passes_for_original),
        "on_original": cause.on_original,
        "workaround": cause.workaround,
        "by_design": cause.by_design,
        "stale_read": stale
        and {
            "summary": f"{stale}: a reused buffer.",
            "node": stale.node,
            "wanted": stale.wanted,
            "found": stale.found,
            "instruction": stale.instruction,
            "pass": stale.after_pass,
        },
        "good": good
        and {"summary": f"It is right when {good.edit}.", "same_inputs": good.same_inputs},
        "experiments": [asdict(each) for each in cause.experiments],
    }


def write_neighbour(folder: Path, neighbour: Neighbour) -> None:
    case = neighbour.case
    save_model(case, folder / "good.onnx")
    if not neighbour.same_inputs:
        declared = walk.fed_inputs(case.model.graph)
        write_values(folder / GOOD_INPUTS, "input", declared, case.inputs, case)


def write_backend_view(folder: Path, view: BackendView, privacy: Privacy) -> BackendView:
    """Returns the view as it was written, without what is private."""
    dumps, commands = privacy.scrub_all(view.dumps), privacy.scrub_all(view.commands)
    files = {name: text.encode(errors="replace") for name, text in dumps.items()} | view.files
    if commands:
        lines = ["#!/bin/sh", "set -e", 'cd "$(dirname "$0")"', *map(shlex.join, commands), ""]
        files["run.sh"] = "\n".join(lines).encode(errors="replace")
    for name, data in files.items():
        (folder / BACKEND).mkdir(exist_ok=True)
        (folder / BACKEND / name).write_bytes(data)
    return BackendView(dumps, commands, view.files)
