"""How time, memory and checks grow with the number of nodes around one real ONNX Runtime bug."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.faults import middle_node, plant_cast_div_mul, plant_relu_clip
from benchmarks.markdown import print_header, print_machine, print_row, seconds, size, yes_or_no
from benchmarks.selection import case_parser, picked
from benchmarks.subject import Subject, run_reducer

SHAPE = (4, 16)
WEIGHTS = 64
FAULTS = {"mismatch": plant_relu_clip, "error": plant_cast_div_mul}
CASES = {f"{kind}-{nodes}": (kind, nodes) for kind in FAULTS for nodes in (1000, 10000, 100000)}


def residual_network(nodes: int) -> onnx.ModelProto:
    """Blocks of x + w * tanh(v * x), with w so small that no depth grows or loses a difference."""
    rng, blocks = np.random.default_rng(0), nodes // 4
    graph = onnx.GraphProto(name="residual")
    for prefix, scale in (("v", 1.0), ("w", 1 / blocks)):
        for number in range(WEIGHTS):
            values = rng.normal(0, scale, SHAPE[-1]).astype(np.float32)
            graph.initializer.append(numpy_helper.from_array(values, f"{prefix}{number}"))
    for block in range(blocks):
        v, w = rng.integers(WEIGHTS, size=2)
        for operator, inputs, output in (
            ("Mul", [f"x{block}", f"v{v}"], f"a{block}"),
            ("Tanh", [f"a{block}"], f"b{block}"),
            ("Mul", [f"b{block}", f"w{w}"], f"c{block}"),
            ("Add", [f"x{block}", f"c{block}"], f"x{block + 1}"),
        ):
            graph.node.append(helper.make_node(operator, inputs, [output], f"{operator}_{output}"))
    graph.input.append(helper.make_tensor_value_info("x0", TensorProto.FLOAT, SHAPE))
    graph.output.append(helper.make_tensor_value_info(f"x{blocks}", TensorProto.FLOAT, SHAPE))
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def run_case(name: str, scratch: Path) -> bool:
    kind, nodes = CASES[name]
    model, subject = residual_network(nodes), Subject(scratch)
    planted = FAULTS[kind](model.graph, middle_node(model.graph, "Add"))
    onnx.save(model, subject.model)
    np.savez(subject.inputs, x0=np.random.default_rng(1).standard_normal(SHAPE, np.float32))
    run = run_reducer(subject, scratch)
    print_row(
        kind,
        run.record["nodes_before"],
        run.nodes,
        run.record["checks"],
        f"{run.record['nodes_checked'] / run.record['nodes_before']:.1f}",
        seconds(run.usage.seconds),
        seconds(run.usage.own_cpu_seconds),
        size(run.usage.own_memory),
        size(run.usage.tree_memory),
        yes_or_no(run.isolates(planted)),
    )
    return run.isolates(planted)


def main() -> int:
    names = picked(CASES, case_parser(__doc__).parse_args().cases)
    print_machine()
    print_header(
        *("failure", "nodes", "result", "checks", "nodes checked / nodes", "wall time"),
        *("own CPU time", "own memory", "with workers", "right"),
    )
    wrong = 0
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            wrong += not run_case(name, Path(scratch))
    return int(wrong > 0)


if __name__ == "__main__":
    raise SystemExit(main())
