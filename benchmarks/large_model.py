"""Memory and disk on a generated model of gigabytes, with one real ONNX Runtime bug in it.

The reducer's own memory must stay under 1 GB, and its temporary files and result together under
twice the model's size. All files go to the temporary folder (TMPDIR), and are removed.
"""

import argparse
import math
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from benchmarks.faults import middle_node, plant_relu_clip
from benchmarks.markdown import print_header, print_machine, print_row, seconds, size, yes_or_no
from benchmarks.subject import Subject, run_reducer
from reducer.graph.store import point_at

WIDTH, ROWS = 4096, 8
MEMORY_LIMIT = 10**9


def write_network(subject: Subject, weight_bytes: float) -> list[str]:
    """Blocks of x + tanh(x @ w) with external weights, all different. Returns the bug's nodes."""
    rng, graph = np.random.default_rng(0), onnx.GraphProto(name="wide")
    blocks = math.ceil(weight_bytes / (4 * WIDTH * WIDTH))
    with subject.model.with_suffix(".data").open("wb") as data:
        for block in range(blocks):
            values = (rng.random((WIDTH, WIDTH), np.float32) - 0.5) / math.sqrt(WIDTH)
            weight = graph.initializer.add(
                name=f"w{block}", dims=values.shape, data_type=TensorProto.FLOAT
            )
            point_at(weight, Path(data.name).name, data.tell(), values.nbytes)
            data.write(values.data)
            for operator, inputs, output in (
                ("MatMul", [f"x{block}", f"w{block}"], f"a{block}"),
                ("Tanh", [f"a{block}"], f"b{block}"),
                ("Add", [f"x{block}", f"b{block}"], f"x{block + 1}"),
            ):
                graph.node.append(helper.make_node(operator, inputs, [output], output))
    for ports, name in ((graph.input, "x0"), (graph.output, f"x{blocks}")):
        ports.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, (ROWS, WIDTH)))
    planted = plant_relu_clip(graph, middle_node(graph, "Add"))
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    subject.model.write_bytes(model.SerializeToString())
    np.savez(subject.inputs, x0=rng.standard_normal((ROWS, WIDTH), np.float32))
    return planted


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2.5, help="the size of the weights")
    gigabytes = parser.parse_args().gigabytes
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        subject = Subject(Path(scratch))
        planted = write_network(subject, gigabytes * 10**9)
        model_bytes = sum(path.stat().st_size for path in subject.folder.glob("model.*"))
        run = run_reducer(subject, subject.folder, watch_disk=True)
        usage = run.usage
        within = usage.own_memory < MEMORY_LIMIT and usage.disk < 2 * model_bytes
        print_header(
            *("model", "nodes", "result", "bytes", "checks", "wall time", "own memory"),
            *("with workers", "disk", "right", "within the limits"),
        )
        print_row(
            size(model_bytes),
            run.record["nodes_before"],
            run.nodes,
            size(run.bytes),
            run.record["checks"],
            seconds(usage.seconds),
            size(usage.own_memory),
            size(usage.tree_memory),
            f"{size(usage.disk)} ({usage.disk / model_bytes:.2f} of the model)",
            yes_or_no(run.isolates(planted)),
            yes_or_no(within),
        )
    return int(not (within and run.isolates(planted)))


if __name__ == "__main__":
    raise SystemExit(main())
