"""Gives models with real bugs to `repair --backend`, and checks each written model afresh.

It fails if a model that was called repaired does not give the original's outputs.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import onnx

import reducer
from benchmarks.corpus import MINILM, load_cases
from benchmarks.markdown import print_header, print_machine, print_row, seconds, yes_or_no
from benchmarks.meter import measure
from benchmarks.selection import case_parser, picked
from benchmarks.subject import COMMAND, PLAIN_ORT, ROOT, Subject
from reducer.adapters import onnx_reference, ort
from reducer.graph.walk import count_nodes


def gives_the_original_outputs(subject: Subject, repaired: Path) -> bool:
    adapter, options = (
        (ort, {"opt": "none"}) if subject.reference == PLAIN_ORT else (onnx_reference, {})
    )
    outputs = adapter.run(
        adapter.compile(str(subject.model), options), dict(np.load(subject.inputs))
    )
    names = [info.name for info in onnx.load(subject.model).graph.output]
    expected = dict(zip(names, outputs, strict=True))
    sides = {"backend": subject.backend, "reference": subject.reference}
    return reducer.check(
        repaired, inputs=subject.inputs, expected=expected, repeat=1, **sides
    ).agrees


def measured(name: str, subject: Subject, folder: Path) -> bool:
    """Prints the case's row. False if the written model is wrong."""
    sides = ("--backend", subject.backend, "--reference", subject.reference, "--repeat", "1")
    arguments = ["repair", subject.model, "--inputs", subject.inputs, *sides, "-o", folder]
    usage = measure([*COMMAND, *arguments], ROOT, sampled=False)
    if usage.code not in (0, 1):
        raise SystemExit(f"onnx-reduce ended with {usage.code} on {name}:\n{usage.output}")
    record, repaired = json.loads((folder / "repair.json").read_text()), folder / "model.onnx"
    cost = record["checks"], seconds(usage.seconds)
    if usage.code:
        print_row(name, "none was found", "", "", *cost)
        return True
    before, after = (count_nodes(onnx.load(path)) for path in (subject.model, repaired))
    changes = " ".join(change["summary"] for change in record["changes"])
    right = gives_the_original_outputs(subject, repaired)
    print_row(name, changes, f"{before:,} to {after:,}", yes_or_no(right), *cost)
    return right


def main() -> int:
    patterns = case_parser(__doc__).parse_args().cases
    cases = {
        n: case
        for n, case in load_cases().items()
        if not (case.needs or case.apart or case is MINILM)
    }
    print_machine("openvino")
    print_header("case", "changes", "nodes", "right", "checks", "time")
    with tempfile.TemporaryDirectory() as scratch:
        results = [
            measured(name, cases[name].subject(Path(scratch)), Path(scratch, name))
            for name in picked(cases, patterns)
        ]
    return int(not all(results))


if __name__ == "__main__":
    raise SystemExit(main())
