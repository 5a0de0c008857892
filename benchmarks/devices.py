"""Reduces real bugs of WebGPU and of onnxruntime-web. CONTRIBUTING.md says what that needs."""

import json
import tempfile
from pathlib import Path

from benchmarks.markdown import print_header, print_machine, print_row, seconds
from benchmarks.subject import ROOT, Subject, run_reducer


def main() -> None:
    print_machine("onnxruntime-ep-webgpu")
    print_header("case", "bug", "kind", "nodes", "checks", "time")
    with tempfile.TemporaryDirectory() as scratch:
        for folder in sorted((ROOT / "tests" / "devices" / "cases").iterdir()):
            about = json.loads((folder / "case.json").read_text())
            run = run_reducer(Subject(folder, about["backend"]), Path(scratch), sampled=False)
            record, nodes = run.record, f"{run.record['nodes_before']} to {run.nodes}"
            cells = record["kind"], nodes, record["checks"], seconds(run.usage.seconds)
            print_row(folder.name, about["story"], *cells)


if __name__ == "__main__":
    main()
