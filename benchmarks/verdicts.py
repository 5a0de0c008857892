"""Both error rates of `check`, beside numpy.allclose, on real exports.

False reports are counted on healthy models. Misses are counted on faults that a simulated backend
plants in them, by their size in multiples of the noise, which is the healthy backend's largest
error. The names are MODEL/BACKEND for the first table, and MODEL/planted for the second.
"""

import contextlib
import importlib
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import onnx

import reducer
from benchmarks.markdown import print_header, print_machine, print_row
from benchmarks.selection import case_parser, picked
from benchmarks.subject import ROOT, Subject
from benchmarks.variants import VARIANTS
from reducer.graph.element_types import element_types

BACKENDS = ("ort", "openvino", "tract")
FULL_PRECISION = {"openvino": {"precision": "f32"}}  # so that the processor does not decide
PEERS = {"allclose at 1e-5": 1e-5, "allclose at 1e-3": 1e-3}  # the first is Polygraphy's default
PLANTED_ON = "openvino"  # whose arithmetic is not the reference's, so that there is noise
PLANTED_IN = [name for name in VARIANTS if name.startswith("minilm")]
SIMULATED = ROOT / "tests" / "simulated_gain.py"
SIZES = (3, 10, 30, 1000)
PLACES = (0.2, 0.6, 1.0)


def main() -> None:
    parser = case_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="sets of inputs for a healthy model")
    options = parser.parse_args()
    names = [f"{model}/{backend}" for model in VARIANTS for backend in BACKENDS]
    chosen = picked(names + [f"{model}/planted" for model in PLANTED_IN], options.cases)
    print_machine("openvino", "tract")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        print_header("model", "backend", "largest error", "verdicts", "onnx-reduce", *PEERS)
        for model in VARIANTS:
            if backends := [each for each in BACKENDS if f"{model}/{each}" in chosen]:
                subjects = _subjects(model, options.seeds, Path(scratch))
                for backend in backends:
                    _count_false_reports(model, backend, subjects)
        print_header("model", "size", "faults", "reported", "mentioned", "missed", *PEERS)
        for model in PLANTED_IN:
            if f"{model}/planted" in chosen:
                _count_misses(model, _subjects(model, 1, Path(scratch))[0])


def _subjects(name: str, seeds: int, scratch: Path) -> list[Subject]:
    export, convert = VARIANTS[name]
    model = convert(export.load(), export, scratch)
    return [export.save(model, scratch / f"seed-{seed}", seed) for seed in range(seeds)]


def _count_false_reports(model: str, backend: str, subjects: Sequence[Subject]) -> None:
    options = FULL_PRECISION.get(backend, {})
    try:
        outputs = [_outputs(_adapter(backend), each, options) for each in subjects]
    except Exception as error:  # the backend's own, of any class
        print_row(model, backend, "", f"cannot run it: {str(error)[:60]}", "", *[""] * len(PEERS))
        return
    plain = [_outputs(_adapter("ort"), each, {"opt": "none"}) for each in subjects]
    checks = [_check(each, backend, options) for each in subjects]
    verdicts = Counter(_verdict(each) for each in checks)
    peers = (
        sum(not _allclose(*pair, tolerance) for pair in zip(plain, outputs, strict=True))
        for tolerance in PEERS.values()
    )
    print_row(
        *(model, backend, f"{max(map(_largest_error, checks)):.1g}"),
        ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()),
        *(f"{count} of {len(checks)}" for count in (sum(map(_is_report, checks)), *peers)),
    )


def _count_misses(model: str, subject: Subject) -> None:
    noise = _largest_error(_check(subject, PLANTED_ON, FULL_PRECISION[PLANTED_ON]))
    plain = _outputs(_adapter("ort"), subject, {"opt": "none"})
    rows: dict[int, Counter[str]] = {size: Counter() for size in SIZES}
    for size, options, outputs in _faults(subject, noise):
        found = _check(subject, str(SIMULATED), options)
        mentioned = "mentioned" if _is_mentioned(found) else "missed"
        rows[size].update(["faults", mentioned if found.agrees else "reported"])
        rows[size].update(name for name, at in PEERS.items() if _allclose(plain, outputs, at))
    for size, row in rows.items():
        if row:
            counts = (row[key] for key in ("faults", "reported", "mentioned", "missed"))
            print_row(model, f"{size:,} x", *counts, *(f"{row[name]} missed" for name in PEERS))


def _faults(subject: Subject, noise: float) -> Iterator[tuple[int, dict[str, str], list[Any]]]:
    """At each place and size, a fault that changes the outputs by 1 to 1.5 times that size."""
    simulated = importlib.import_module("tests.simulated_gain")
    healthy = _outputs(_adapter(PLANTED_ON), subject, FULL_PRECISION[PLANTED_ON])
    for tensor, dtype in _places(onnx.load(subject.model)):
        error = noise
        for size in SIZES:
            for _ in range(6):
                options = {"on": PLANTED_ON, "tensor": tensor, "type": dtype, "error": f"{error:g}"}
                options |= FULL_PRECISION[PLANTED_ON]
                outputs = _outputs(simulated, subject, options)
                change = max(np.abs(a - b).max() for a, b in zip(healthy, outputs, strict=True))
                if size <= change / noise <= 1.5 * size:
                    yield size, options, outputs
                    break
                error = min(error * min(1.2 * size * noise / max(change, 1e-30), 10), 10)


def _places(model: onnx.ModelProto) -> Iterator[tuple[str, str]]:
    """Results of additions of floats, spread over the model."""
    types = element_types(model)
    sums = [node.output[0] for node in model.graph.node if node.op_type == "Add"]
    names = {onnx.TensorProto.FLOAT: "float32", onnx.TensorProto.FLOAT16: "float16"}
    floats = [(name, names[code]) for name in sums for code in names if types[name] == code]
    return (floats[round(place * (len(floats) - 1))] for place in PLACES)


def _check(subject: Subject, backend: str, options: Mapping[str, str]) -> reducer.Comparison:
    spec = ":".join(filter(None, [backend, ",".join(map("=".join, options.items()))]))
    # Further runs in new processes look for flaky failures, which are not measured here.
    return reducer.check(subject.model, inputs=subject.inputs, backend=spec, repeat=1)


def _is_report(found: reducer.Comparison) -> bool:
    return not (found.agrees or found.by_design)


def _verdict(found: reducer.Comparison) -> str:
    if found.by_design:
        return "by design"
    return found.kind or found.status + " with a mention" * _is_mentioned(found)


def _is_mentioned(found: reducer.Comparison) -> bool:
    return any("larger than rounding explains" in note for note in found.notes)


def _largest_error(found: reducer.Comparison) -> float:
    return max((each.max_error or 0.0 for each in found.outputs), default=0.0)


def _adapter(name: str) -> ModuleType:
    return importlib.import_module(f"reducer.adapters.{name}")


def _outputs(adapter: ModuleType, subject: Subject, options: Mapping[str, str]) -> list[Any]:
    compiled = adapter.compile(str(subject.model), dict(options))
    with np.load(subject.inputs) as feeds:
        return list(adapter.run(compiled, dict(feeds)))


def _allclose(expected: Sequence[Any], got: Sequence[Any], tolerance: float) -> bool:
    return all(
        a.shape == b.shape and np.allclose(b, a, tolerance, tolerance, equal_nan=True)
        for a, b in zip(expected, got, strict=True)
    )


if __name__ == "__main__":
    main()
