"""Reduces real bugs of rewriting tools with --transform, and checks MiniLM after healthy rewrites.

Each tool's release is fetched from your package index before the clock starts, once.
"""

import json
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from benchmarks import hub
from benchmarks.markdown import print_header, print_machine, print_row, seconds, size
from benchmarks.meter import Usage, measure
from benchmarks.selection import case_parser, picked
from benchmarks.subject import COMMAND, ROOT, Subject
from reducer.workers.transform_spec import parse_transform

FOLDER = Path(__file__).with_name("rewrites")
HEALTHY = {
    "minilm-onnxslim": "onnxslim",
    "minilm-float16": "onnxconverter-fp16:disable=Cast",  # or it has the bug with Cast
}


def subject_of(name: str, scratch: Path) -> Subject:
    if name.startswith("minilm"):
        return hub.MINILM.save(hub.MINILM.load(), scratch / "minilm")
    return Subject(FOLDER / name if (FOLDER / name).is_dir() else ROOT / "samples" / name)


def run(job: list[str], subject: Subject, spec: str, scratch: Path) -> tuple[Usage, dict[str, Any]]:
    """What the command used, and its last event."""
    if release := parse_transform(spec).release:
        release.fetch(lambda text: None)
    given = subject.model, "--inputs", subject.inputs, "--transform", spec, "--json"
    usage = measure([*COMMAND, *job, *given], scratch)
    last = json.loads(usage.output.splitlines()[-1])
    if last["event"] != "result":
        raise SystemExit(f"onnx-reduce ended with {usage.code} on {subject.model}:\n{usage.output}")
    return usage, last


def reduce_bugs(cases: dict[str, Any], scratch: Path) -> None:
    print_header(
        "case", "release", "nodes", "best known", "the tool", "pass", "checks", "time", "memory"
    )
    for name, case in cases.items():
        tool = case["transform"]
        spec = f"{tool}{',' if ':' in tool else ':'}version={case['release']}"
        usage, record = run(["-o", name], subject_of(name, scratch), spec, scratch)
        cause = record.get("cause") or {}
        print_row(
            f"`{name}`",
            case["release"],
            f"{record['nodes_before']} → {record['nodes_after']}",
            case["fewest_nodes"],
            (cause.get("blame") or {}).get("outcome", record["status"]),
            ", ".join(cause.get("passes", ())) or "none",
            record["checks"],
            seconds(usage.seconds),
            size(usage.tree_memory),
        )


def check_healthy(names: list[str], scratch: Path) -> None:
    print_header("`check` of MiniLM after", "verdict", "largest error", "time", "memory")
    subject = subject_of("minilm", scratch)
    for spec in map(HEALTHY.__getitem__, names):
        usage, found = run(["check"], subject, spec, scratch)
        error = max((each["max_error"] or 0 for each in found["outputs"]), default=0)
        print_row(
            f"`{spec}`",
            found["status"],
            f"{error:.1g}",
            seconds(usage.seconds),
            size(usage.tree_memory),
        )


def main() -> None:
    bugs = tomllib.loads((FOLDER / "cases.toml").read_text())
    names = picked([*bugs, *HEALTHY], case_parser(__doc__).parse_args().cases)
    print_machine("onnxslim", "onnxconverter-common")
    with tempfile.TemporaryDirectory() as scratch:
        if chosen := {name: bugs[name] for name in names if name in bugs}:
            reduce_bugs(chosen, Path(scratch))
        if healthy := [name for name in names if name in HEALTHY]:
            check_healthy(healthy, Path(scratch))


if __name__ == "__main__":
    main()
