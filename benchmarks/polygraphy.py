"""The whole onnx-reduce command beside Polygraphy's best recipe, on the same cases."""

import compileall
import importlib.util
import statistics
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from benchmarks import floor
from benchmarks.corpus import Case, load_cases
from benchmarks.markdown import print_header, print_machine, print_row, seconds, size
from benchmarks.meter import measure
from benchmarks.recipe import Outcome, Recipe
from benchmarks.selection import case_parser, picked
from benchmarks.subject import COMMAND, ROOT, Reduced, Subject, run_reducer

HELP_RUNS = 7
OUR_RUNS = 3  # in each round: a short run is noisier than a long one
COMPILED = ("reducer", "polygraphy", "onnx_graphsurgeon", "onnx", "onnxruntime", "numpy")


@dataclass(frozen=True)
class Race:
    case: Case
    nodes_before: int
    floor_seconds: float
    ours: Outcome
    theirs: Outcome | None

    @property
    def speed_up(self) -> float:
        assert self.theirs is not None
        return self.theirs.seconds / self.ours.seconds

    @property
    def counts(self) -> bool:
        """Whether it belongs in the mean: Polygraphy reached the smallest result known."""
        nodes = self.theirs.nodes if self.theirs else None
        return not self.case.apart and nodes is not None and nodes <= self.case.fewest_nodes


def race(case: Case, scratch: Path, old_python: str | None, rounds: int, *, alone: bool) -> Race:
    """The first round is for memory. Times are the medians of the others, in which the two tools
    take turns, so that a machine whose speed drifts treats them alike."""
    subject, python = case.subject(scratch), sys.executable
    ours = subject
    if case.needs and old_python:
        python, ours = old_python, replace(subject, backend=f"{case.backend}:python={old_python}")

    def polygraphy(*, sampled: bool) -> Outcome:
        return Recipe(case, subject, Path(tempfile.mkdtemp(dir=scratch)), python, sampled).run()

    run = run_reducer(ours, scratch)
    if run.record["status"] != "reduced":
        raise SystemExit(f"{case.name} gives no reproducer here: {run.record['status']}.")
    theirs = None if alone else polygraphy(sampled=True)
    finished = theirs and theirs.nodes and theirs.nodes <= case.fewest_nodes
    our_times, their_times = [], []
    for _ in range(rounds):
        for _ in range(OUR_RUNS):
            our_times.append(run_reducer(ours, scratch, sampled=False).usage.seconds)
        if theirs:
            their_times.append((polygraphy(sampled=False) if finished else theirs).seconds)
    work = (run.record[key] for key in ("checks", "nodes_checked", "nodes_after"))
    return Race(
        case,
        run.record["nodes_before"],
        statistics.median(floor_seconds(subject, run, python) for _ in range(rounds)),
        Outcome(statistics.median(our_times), run.usage.tree_memory, *work, run.bytes, ()),
        theirs and replace(theirs, seconds=statistics.median(their_times)),
    )


def floor_seconds(subject: Subject, run: Reduced, python: str) -> float:
    tensors = map(onnx.load_tensor, run.folder.glob("test_data_set_0/input_*.pb"))
    feeds: dict[str, Any] = {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}
    final = Subject(run.folder)
    np.savez(final.inputs, **feeds)
    files = (subject.model, subject.inputs, final.model, final.inputs)
    usage = measure(
        [python, floor.__file__, subject.backend, subject.reference, *files],
        run.folder,
        sampled=False,
    )
    if usage.code:
        raise SystemExit(f"The floor cannot be measured:\n{usage.output}")
    return usage.seconds


def print_race(each: Race) -> None:
    def cells(outcome: Outcome) -> list[object]:
        result = (outcome.nodes, size(outcome.bytes)) if outcome.bytes else ("none", "")
        work = (seconds(outcome.seconds), outcome.checks, outcome.nodes_checked)
        return [*work, *result, size(outcome.memory)]

    about = (each.case.name, each.nodes_before, seconds(each.floor_seconds))
    print_row(*about, "onnx-reduce", *cells(each.ours), "")
    if each.theirs:
        speed_up = f"{each.speed_up:.1f}" if each.counts else f"({each.speed_up:.1f})"
        print_row("", "", "", "Polygraphy", *cells(each.theirs), speed_up)


def print_summary(races: Sequence[Race]) -> None:
    print()
    if counted := [each.speed_up for each in races if each.counts]:
        print(
            f"- Speed-up, as the geometric mean over the {len(counted)} cases that Polygraphy "
            f"reduces fully: {statistics.geometric_mean(counted):.1f} (least {min(counted):.1f}). "
            "Those in brackets are left out."
        )
    if len(counted) > 1:
        print(f"- Without the best case: {statistics.geometric_mean(sorted(counted)[:-1]):.1f}.")
    for each in races:
        if each.theirs and each.theirs.remarks:
            print(f"- Polygraphy on {each.case.name}: {'; '.join(each.theirs.remarks)}.")
        if (each.ours.nodes or 0) > each.case.fewest_nodes:
            print(f"- onnx-reduce MISSES the {each.case.fewest_nodes} nodes of {each.case.name}.")
    work = {each.case.name: each.ours.nodes_checked / each.nodes_before for each in races}
    if work:
        worst = max(work, key=work.__getitem__)
        print(
            f"- Nodes checked by onnx-reduce, over the model's nodes: median "
            f"{statistics.median(work.values()):.1f}, worst {work[worst]:.1f} ({worst})."
        )
    times = (measure([*COMMAND, "--help"], ROOT, sampled=False).seconds for _ in range(HELP_RUNS))
    print(f"- `--help`: {seconds(statistics.median(times))}, the median of {HELP_RUNS} runs.")


def compile_bytecode() -> None:
    """Without it, each of Polygraphy's many processes would take twice as long to start."""
    for spec in filter(None, map(importlib.util.find_spec, COMPILED)):
        for folder in spec.submodule_search_locations or ():
            compileall.compile_dir(folder, quiet=2)


def main() -> None:
    parser = case_parser(__doc__)
    parser.add_argument("--alone", action="store_true", help="run onnx-reduce only")
    parser.add_argument("--rounds", type=int, default=3, help="timed rounds (default 3)")
    parser.add_argument(
        "--old-python",
        type=lambda path: str(Path(path).absolute()),
        help="an interpreter with the older wheels that a case needs",
    )
    options, known = parser.parse_args(), load_cases()
    cases = [known[name] for name in picked(known, options.cases)]
    skipped = [case for case in cases if case.needs and not options.old_python]
    compile_bytecode()
    used = {"openvino" for case in cases if case.backend.startswith("openvino")}
    print_machine(*used, *([] if options.alone else ["polygraphy"]))
    print_header(
        *("case", "nodes", "floor", "tool", "wall time", "checks", "nodes checked"),
        *("result", "bytes", "memory", "speed-up"),
    )
    races = []
    for case in cases:
        if case not in skipped:
            with tempfile.TemporaryDirectory() as scratch:
                given = Path(scratch), options.old_python, max(options.rounds, 1)
                races.append(race(case, *given, alone=options.alone))
            print_race(races[-1])
    print_summary(races)
    for case in skipped:
        print(f"- Skipped {case.name}: give --old-python with {', '.join(case.needs)}.")


if __name__ == "__main__":
    main()
