"""Times `onnx-reduce triage` on a campaign of N models that are made from samples/.

    python benchmarks/triage_campaign.py 500 [--failing 0.5] [-- -j 4]

Every model has weights and inputs of its own, so that none is a copy that triage could skip. A
healthy one is the part of a sample that leads up to a tensor early in its graph.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

ROOT = Path(__file__).resolve().parents[1]
SAMPLES = ("ort-layernorm-pow", "ort-relu-clip", "ort-cast-divmul", "ort-transpose-matmul")
HEALTHY_NODES = 30
LEAST_WEIGHT_ELEMENTS = 16  # smaller tensors may be the constants that a bug needs


def write_campaign(folder: Path, count: int, failing: float) -> None:
    rng, failures = np.random.default_rng(0), 0
    for number in range(count):
        fails = failures < failing * (number + 1)
        name = SAMPLES[(failures if fails else number - failures) % len(SAMPLES)]
        failures += fails
        model = onnx.load(ROOT / "samples" / name / "model.onnx")
        if not fails:
            model = _beginning_of(model)
        for tensor in model.graph.initializer:
            varied = _varied(numpy_helper.to_array(tensor), rng)
            tensor.CopyFrom(numpy_helper.from_array(varied, tensor.name))
        with np.load(ROOT / "samples" / name / "inputs.npz") as given:
            inputs = {key: _varied(given[key], rng) for key in given}
        home = folder / f"{number:05}-{name if fails else 'healthy'}"
        home.mkdir(parents=True)
        onnx.save(model, home / "model.onnx")
        np.savez(home / "inputs.npz", **inputs)


def _varied(array: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if array.dtype.kind != "f" or array.size < LEAST_WEIGHT_ELEMENTS:
        return array
    return (array * rng.uniform(0.99, 1.01, array.shape)).astype(array.dtype)


def _beginning_of(model: onnx.ModelProto) -> onnx.ModelProto:
    model = onnx.shape_inference.infer_shapes(model)
    typed = {info.name for info in model.graph.value_info}
    nodes = [n for n in model.graph.node if n.op_type != "Constant" and n.output[0] in typed]
    inputs = [info.name for info in model.graph.input]
    return onnx.utils.Extractor(model).extract_model(inputs, [nodes[HEALTHY_NODES].output[0]])


def time_triage(models: Path, out: Path, flags: list[str]) -> float:
    started = time.perf_counter()
    command = [sys.executable, "-m", "reducer", "triage", str(models), "-o", str(out), *flags]
    code = subprocess.run(command, cwd=ROOT, stdout=subprocess.DEVNULL).returncode
    if code not in (0, 1):
        sys.exit(code)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("count", type=int, metavar="N", help="how many models to make")
    parser.add_argument("--failing", type=float, default=1.0, help="their share (default 1)")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work here, and leave the files")
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options, flags = parser.parse_args(sys.argv[1:end]), sys.argv[end + 1 :]
    with tempfile.TemporaryDirectory() as scratch:
        home = (options.keep or Path(scratch)).absolute()
        write_campaign(home / "models", options.count, options.failing)
        first, second = (time_triage(home / "models", home / "out", flags) for _ in range(2))
        table = json.loads((home / "out" / "triage.json").read_bytes())
        zips = len(list((home / "out").rglob("*.zip")))
    print(f"{options.count} models on {os.cpu_count()} cores: {first:.1f} s", end=" ")
    print(f"({first / options.count:.2f} s each); again, with nothing new: {second:.1f} s")
    print(f"{len(table['bugs'])} bugs, {zips} zips")
    for bug in table["bugs"]:
        sources = Counter(Path(e["model"]).parent.name.partition("-")[2] for e in bug["members"])
        print(f"  {bug['name']}: {bug['nodes']} nodes, from {dict(sources)}")
    for status in ("agrees", "rounding", "unconfirmed", "unreadable", "failed"):
        print(f"  {status}: {len(table[status])}")


if __name__ == "__main__":
    main()
