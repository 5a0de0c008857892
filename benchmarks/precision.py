"""Sets `repair --to` beside other converters: the nodes kept, and how new inputs fare."""

import argparse
import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks import precision_judge as judge
from benchmarks.markdown import print_header, print_machine, print_row, seconds
from benchmarks.meter import measure
from benchmarks.subject import COMMAND, ROOT

HERE = Path(__file__).parent
OURS = "onnx-reduce repair"
PEERS = ("auto_convert_mixed_precision", "AutoCast", "AutoCast, data_max=65504")
NEW_SETS = 10
NOISE = 0.1


@dataclass(frozen=True)
class Task:
    name: str
    model: Path
    inputs: Path
    new_inputs: list[dict[str, Any]]
    goal: dict[str, Any]
    """`to`, `rtol` and `atol`."""


def tasks(t5: Path | None) -> Iterator[Task]:
    for folder in sorted((HERE / "precision_cases").iterdir()):
        given, rng = dict(np.load(folder / "inputs.npz")), np.random.default_rng(0)
        noises = NOISE * rng.standard_normal((NEW_SETS, *given["image"].shape), np.float32)
        new = [{**given, "image": given["image"] + noise} for noise in noises]
        goal = json.loads((folder / "case.json").read_text())
        yield Task(folder.name, folder / "model.onnx", folder / "inputs.npz", new, goal)
    if t5:
        new = [dict(np.load(t5 / f"batch-{number + 1}.npz")) for number in range(NEW_SETS)]
        goal = {"to": "fp16", "rtol": 0.02, "atol": 0.02}
        yield Task("flan-t5-small's encoder", t5 / "model.onnx", t5 / "batch-0.npz", new, goal)


def command(tool: str, task: Task, python: str, folder: Path) -> list[Any]:
    to, rtol, atol = (task.goal[key] for key in ("to", "rtol", "atol"))
    if tool == OURS:
        flags = "--to", to, "--inputs", task.inputs, "--rtol", rtol, "--atol", atol
        return [*COMMAND, "repair", task.model, *flags, "-o", folder]
    files = task.model, task.inputs, rtol, atol, folder / "model.onnx"
    return [python, "-P", HERE / "precision_peers.py", tool, *files]


def judged(task: Task, path: Path) -> tuple[object, ...]:
    model = onnx.load(path)
    right, converted = judge.runner(onnx.load(task.model)), judge.runner(judge.faithful(model))
    given, *new = (
        judge.excess(right(feeds), converted(feeds), task.goal)
        for feeds in (dict(np.load(task.inputs)), *task.new_inputs)
    )
    passing = f"{sum(each <= 1 for each in new)} of {len(new)}"
    return judge.kept(model, task.goal["to"]), f"{given:.2f}", passing, f"{max(new):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON", help="has both peers installed")
    parser.add_argument("--t5", type=Path, metavar="FOLDER", help="made by t5_encoder.py")
    parser.add_argument("--limit", type=float, default=30, metavar="SECONDS")
    arguments = parser.parse_args()
    print_machine()
    print_header("case", "tool", "nodes kept", "error", "new inputs passed", "worst error", "time")
    for task in tasks(arguments.t5 and arguments.t5.absolute()):
        for tool in (OURS, *(PEERS if arguments.peers and task.goal["to"] == "fp16" else ())):
            with tempfile.TemporaryDirectory() as scratch:
                folder, env = Path(scratch), {"PYTHONPATH": str(ROOT), "ORT_DISABLE_TELEMETRY": "1"}
                argv = command(tool, task, arguments.peers, folder)
                usage = measure(argv, folder, env=env, limit=arguments.limit, sampled=False)
                if usage.code == 0:
                    cells = judged(task, folder / "model.onnx")
                else:
                    last = usage.output.strip().rpartition("\n")[2][:60]
                    cells = "out of time" if usage.code is None else f"fails: {last}", "", "", ""
            print_row(task.name, tool, *cells, seconds(usage.seconds))


if __name__ == "__main__":
    main()
