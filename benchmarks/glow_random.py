"""Random graphs with nothing planted, on real Glow: how small do those that fail become?"""

import argparse
import itertools
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import reducer
from benchmarks.markdown import print_header, print_machine, print_row, seconds

SHAPES = ((), (5,), (1, 5), (2, 5), (2, 1), (1, 2, 5))
BINARY = ("Add", "Sub", "Sub", "Mul", "Max")
UNARY = ("Tanh", "Sigmoid", "Neg", "Relu", "ReduceMean")


def random_graph(seed: int) -> onnx.ModelProto:
    """Elementwise operators whose operands broadcast, mostly on recent tensors."""
    rng, graph = np.random.default_rng(seed), onnx.GraphProto(name=f"random{seed}")
    pool = []
    for number, shape in enumerate(SHAPES[1:]):
        pool.append(f"x{number}")
        graph.input.append(helper.make_tensor_value_info(pool[-1], TensorProto.FLOAT, shape))

    def operand() -> str:
        if rng.random() < 0.1:
            values = np.asarray(rng.normal(size=SHAPES[rng.integers(len(SHAPES))]), np.float32)
            graph.initializer.append(numpy_helper.from_array(values, f"w{len(graph.initializer)}"))
            return str(graph.initializer[-1].name)
        recent = max(0, len(pool) - int(rng.geometric(0.2)))
        return pool[recent if rng.random() < 0.75 else rng.integers(5)]

    for number in range(rng.integers(100, 300)):
        operator = str(rng.choice(BINARY if rng.random() < 0.65 else UNARY))
        operands = [pool[-1 - rng.integers(4)], *([operand()] if operator in BINARY else [])]
        node = helper.make_node(operator, rng.permutation(operands), [f"t{number}"], f"n{number}")
        if operator == "ReduceMean":
            node.attribute.append(helper.make_attribute("axes", [0]))
        graph.node.append(node)
        pool.append(node.output[0])
    used = {name for node in graph.node for name in node.input}
    model = helper.make_model(graph, ir_version=6, opset_imports=[helper.make_opsetid("", 11)])
    inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
    model.graph.output.extend(info for info in inferred if info.name not in used)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=20, help="failing graphs to reduce")
    count, sizes = parser.parse_args().count, Counter[int]()
    print_machine()
    print_header("seed", "nodes", "result", "kind", "checks", "time", "cause")
    for seed in itertools.count():
        model, started = random_graph(seed), time.monotonic()
        rng = np.random.default_rng(seed)
        inputs = {f"x{n}": rng.normal(size=shape).astype("f") for n, shape in enumerate(SHAPES[1:])}
        with tempfile.TemporaryDirectory() as scratch:
            output = Path(scratch) / "result"
            result = reducer.reduce(model, backend="glow", inputs=inputs, output=output, repeat=1)
        if result.status == "reduced":
            sizes[result.nodes_after] += 1
            cause = result.record["cause"]
            print_row(
                *(seed, result.nodes_before, result.nodes_after, result.kind, result.checks),
                seconds(time.monotonic() - started),
                "a stale read" if cause["stale_read"] else cause["summary"],
            )
        if sizes.total() == count:
            print(f"\n{count} of {seed + 1} graphs fail. Nodes left: {sorted(sizes.items())}")
            return


if __name__ == "__main__":
    main()
