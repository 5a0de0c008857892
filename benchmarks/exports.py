"""Real exports: a planted fault must be found, and an unchanged model must give no reproducer."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import GraphProto

from benchmarks import hub
from benchmarks.faults import middle_node, plant_fourth_power, plant_relu_clip
from benchmarks.markdown import print_header, print_machine, print_row, seconds, size, yes_or_no
from benchmarks.selection import case_parser, picked
from benchmarks.subject import Subject, run_reducer
from reducer.adapters import ort

SEEDS = 10
NOISY_SEED = 3  # of the ten, the one on which rounding moved the output most
FAINT_SHARE = 0.003


@dataclass(frozen=True)
class Trial:
    export: hub.Export
    plant: Callable[[GraphProto], list[str]] | None = None
    seed: int = 0


def _after_a_convolution(graph: GraphProto) -> list[str]:
    return plant_relu_clip(graph, middle_node(graph, "Conv"))


def _in_the_decoder(graph: GraphProto) -> list[str]:
    """Behind the random draws, so that they reach the fault and it reaches the output."""
    return plant_relu_clip(graph, middle_node(graph, "ConvTranspose"))


def _faintly(graph: GraphProto) -> list[str]:
    return plant_relu_clip(graph, middle_node(graph, "Erf"), FAINT_SHARE)


TRIALS = {
    "minilm": Trial(hub.MINILM),
    "minilm-fault": Trial(hub.MINILM, plant_fourth_power),
    "kokoro": Trial(hub.KOKORO),
    "kokoro-fault": Trial(hub.KOKORO, _after_a_convolution),
    "piper": Trial(hub.PIPER),
    "piper-fault": Trial(hub.PIPER, _in_the_decoder),
    **{f"quantized-seed-{n}": Trial(hub.QUANTIZED_MINILM, seed=n) for n in range(SEEDS)},
    "quantized-loud-fault": Trial(hub.QUANTIZED_MINILM, plant_fourth_power, NOISY_SEED),
    "quantized-faint-fault": Trial(hub.QUANTIZED_MINILM, _faintly, NOISY_SEED),
}


def plain_difference(subject: Subject) -> str:
    """How far ONNX Runtime's optimizer moves the output, as a share of its largest value."""
    feeds = dict(np.load(subject.inputs))
    got, expected = (
        ort.run(ort.compile(str(subject.model), {"opt": level}), feeds)[0]
        for level in ("all", "none")
    )
    if got.shape != expected.shape:
        return "in shape"
    return f"{np.abs(got - expected).max() / np.abs(expected).max():.1e}"


def run_trial(name: str, scratch: Path) -> bool:
    trial = TRIALS[name]
    model = trial.export.load()
    planted = trial.plant(model.graph) if trial.plant else []
    subject = trial.export.save(model, scratch / name, trial.seed)
    difference = plain_difference(subject)
    run = run_reducer(subject, scratch)
    right = run.isolates(planted) if planted else run.record["status"] in ("agrees", "rounding")
    print_row(
        name,
        difference,
        run.record["nodes_before"],
        run.nodes,
        size(run.bytes) if run.bytes else "",
        run.record["checks"],
        seconds(run.usage.seconds),
        size(run.usage.own_memory),
        yes_or_no(right),
    )
    return right


def main() -> int:
    names = picked(TRIALS, case_parser(__doc__).parse_args().cases)
    print_machine()
    print_header(
        *("case", "outputs differ", "nodes", "result", "bytes", "checks", "wall time"),
        *("own memory", "right"),
    )
    wrong = 0
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            wrong += not run_trial(name, Path(scratch))
    return int(wrong > 0)


if __name__ == "__main__":
    raise SystemExit(main())
