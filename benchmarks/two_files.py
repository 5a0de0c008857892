"""MiniLM against copies of itself, and against its own saved activations."""

import json
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, numpy_helper

from benchmarks import hub
from benchmarks.markdown import print_header, print_machine, print_row, seconds, size, yes_or_no
from benchmarks.meter import measure
from benchmarks.scramble import scrambled
from benchmarks.selection import case_parser, picked
from benchmarks.subject import COMMAND, ROOT, Subject
from benchmarks.variants import VARIANTS
from reducer.adapters import ort

Change = Callable[[GraphProto], NodeProto]
"""Changes one node in place, and returns it."""


def _nth(graph: GraphProto, number: int, *operators: str) -> NodeProto:
    held = {tensor.name for tensor in graph.initializer}
    fitting = (node for node in graph.node if node.op_type in operators)
    return [n for n in fitting if n.op_type == "Softmax" or held.intersection(n.input)][number]


def change_one_weight(graph: GraphProto, number: int = 16) -> NodeProto:
    node = _nth(graph, number, "MatMul", "Gemm")
    (tensor,) = (each for each in graph.initializer if each.name == node.input[1])
    weight = numpy_helper.to_array(tensor).copy()
    weight[5, 7] += 1
    tensor.CopyFrom(numpy_helper.from_array(weight, tensor.name))
    return node


def _softmax_axis(graph: GraphProto) -> NodeProto:
    node = _nth(graph, 4, "Softmax")
    node.attribute[0].i = 2
    return node


@cache
def _slimmed_bytes() -> bytes:
    import onnxslim

    return bytes(onnxslim.slim(hub.MINILM.load()).SerializeToString())


def _slimmed(folder: Path) -> ModelProto:
    return ModelProto.FromString(_slimmed_bytes())


def _variant(name: str) -> Callable[[Path], ModelProto]:
    export, convert = VARIANTS[name]
    return lambda folder: convert(export.load(), export, folder)


@dataclass(frozen=True)
class Trial:
    copy: Callable[[Path], ModelProto]
    changes: Sequence[Change] = ()
    by_activations: bool = False


TRIALS = {
    "onnxslim": Trial(_slimmed),
    "onnxslim-weight": Trial(_slimmed, [change_one_weight]),
    "onnxslim-attribute": Trial(_slimmed, [_softmax_axis]),
    "onnxslim-three": Trial(
        _slimmed, [lambda g: change_one_weight(g, 4), change_one_weight, _softmax_axis]
    ),
    "float16": Trial(_variant("minilm-float16")),
    "float16-weight": Trial(_variant("minilm-float16"), [change_one_weight]),
    "int8-dynamic": Trial(_variant("minilm-int8-dynamic")),
    "activations": Trial(_slimmed, [change_one_weight], by_activations=True),
}


def save_activations(original: Subject, path: Path) -> None:
    """What hooks on each Linear and LayerNorm would see, here computed by ONNX Runtime."""
    model = onnx.load(original.model)
    ends = ("dense/Add", "query/Add", "key/Add", "value/Add", "LayerNorm/Add_1")
    inner = [node.output[0] for node in model.graph.node if node.name.endswith(ends)]
    (output,) = (info.name for info in model.graph.output)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner if name != output)
    onnx.save(model, exposed := path.with_suffix(".onnx"))
    last, *values = ort.run(
        ort.compile(str(exposed), {"opt": "none"}), dict(np.load(original.inputs))
    )
    saved: dict[str, Any] = {f"module{at}": value for at, value in enumerate(values)}
    np.savez(path, **saved, **{output: last})


def run_trial(name: str, original: Subject, scratch: Path) -> bool:
    trial, after, folder = TRIALS[name], scratch / "after.onnx", scratch / "result"
    model = scrambled(trial.copy(scratch))
    changed = [change(model.graph).name for change in trial.changes]
    onnx.save(model, after)
    files: list[str | Path] = [original.model, after]
    if trial.by_activations:
        save_activations(original, scratch / "saved.npz")
        files = [after, "--expected", scratch / "saved.npz"]
    argv = [*COMMAND, *files, "--inputs", original.inputs, "-o", folder]
    usage = measure(argv, ROOT, env={"TMPDIR": str(scratch)})
    if not (folder / "result.json").exists():
        raise SystemExit(f"onnx-reduce ended with {usage.code} on {name}:\n{usage.output}")
    record = json.loads((folder / "result.json").read_text())
    places = record.get("places", [])
    differing = [each for each in places if each["differs"]]
    named = [each["after"] if trial.by_activations else [each["node"]] for each in differing]
    right = len(named) == len(changed) and all(any(n in each for each in named) for n in changed)
    right &= record["status"] != "unconfirmed" and bool(changed or record["status"] != "reduced")
    error = record.get("output_error")
    print_row(
        *(name, "" if error is None else f"{error:.1e}", record["status"], len(places)),
        ", ".join(str(len(each["after"])) for each in differing),
        *(record["checks"], seconds(usage.seconds), size(usage.tree_memory), yes_or_no(right)),
    )
    return right


def main() -> int:
    names = picked(TRIALS, case_parser(__doc__).parse_args().cases)
    print_machine("onnxslim")
    print_header(
        *("case", "outputs' error", "status", "places", "nodes in each that differs", "checks"),
        *("wall time", "memory", "right"),
    )
    wrong = 0
    with tempfile.TemporaryDirectory() as top:
        original = hub.MINILM.save(hub.MINILM.load(), Path(top) / "original")
        for name in names:
            with tempfile.TemporaryDirectory() as scratch:
                wrong += not run_trial(name, original, Path(scratch))
    return int(wrong > 0)


if __name__ == "__main__":
    raise SystemExit(main())
