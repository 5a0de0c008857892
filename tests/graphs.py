"""Small models for tests, and their values computed in this process."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.recording import Recording
from reducer.graph.save import whole_model
from reducer.graph.store import Store
from reducer.search.proposal import Scene

OPSET = 18
SHAPE = (2, 4)


def parse(text, opset=OPSET):
    """A model from the graph part of ONNX's text syntax. Nodes are named after their output."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]>\n{text}')
    for node in walk.all_nodes(model):
        node.name = node.name or f"{node.op_type}_{node.output[0]}"
    return model


def make_model(nodes, inputs, outputs, initializers=()):
    def declare(names):
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, SHAPE) for name in names]

    graph = helper.make_graph(nodes, "test", declare(inputs), declare(outputs), initializers)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", OPSET)])


def chain(length, planted=None):
    """`length` well-conditioned nodes n0, n1... in a row; `planted` maps positions to operators."""
    cycle = ["Neg", "Asinh", "Identity", "Sinh"]
    nodes = [
        helper.make_node(
            (planted or {}).get(at, cycle[at % len(cycle)]),
            [f"t{at - 1}" if at else "x"],
            [f"t{at}"],
            f"n{at}",
        )
        for at in range(length)
    ]
    return make_model(nodes, ["x"], [f"t{length - 1}"])


def random_graph(seed, size):
    """A random dataflow graph of float tensors, with weights, Constants, a Split and an If."""
    rng = np.random.default_rng(seed)
    pool, nodes, weights = ["x", "y"], [], []

    def pick():
        return pool[max(0, len(pool) - int(rng.geometric(0.35)))]

    def add(op, inputs, count=1, **attributes):
        outputs = [f"t{len(nodes)}_{at}" for at in range(count)]
        nodes.append(helper.make_node(op, inputs, outputs, f"n{len(nodes)}", **attributes))
        return outputs

    def weight(array):
        weights.append(numpy_helper.from_array(array, f"w{len(weights)}"))
        return weights[-1].name

    def branch(op):
        name = f"{op}{len(nodes)}"
        output = helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(op, [pick()], [name], name)], name, [], [output])

    while len(nodes) < size:
        kind = rng.integers(12)
        if kind < 3:
            pool += add(rng.choice(["Tanh", "Neg", "Sin", "Relu", "Sigmoid"]), [pick()])
        elif kind < 6:
            pool += add(rng.choice(["Add", "Sub", "Max"]), [pick(), pick()])
        elif kind == 6:
            pool += add("MatMul", [pick(), weight(rng.uniform(-1, 1, (4, 4)).astype("f"))])
        elif kind == 7:
            value = numpy_helper.from_array(rng.uniform(0.5, 1, 4).astype("f"))
            pool += add("Mul", [pick(), *add("Constant", [], value=value)])
        elif kind == 8:
            left, right = add("Split", [pick()], 2, axis=1, num_outputs=2)
            pool += add("Concat", [right, left], axis=1)
        elif kind == 9:
            flat = add("Reshape", [pick(), weight(np.array([-1]))])
            pool += add("Reshape", [*flat, *add("Shape", [pick()])])
        elif kind == 10:
            pool += add("Clip", [pick(), "", weight(np.array(0.5, "f"))])
        else:
            total = add("ReduceSum", [pick()], keepdims=0)
            positive = add("Greater", [*total, weight(np.array(0, "f"))])
            pool += add("If", positive, then_branch=branch("Abs"), else_branch=branch("Cos"))
    used = {name for node in nodes for name in walk.reads(node)}
    return make_model(nodes, ["x", "y"], [name for name in pool[2:] if name not in used], weights)


def random_feeds(model, seed=0):
    rng = np.random.default_rng(seed)
    return {
        info.name: np.asarray(
            rng.standard_normal([dim.dim_value or 3 for dim in info.type.tensor_type.shape.dim])
        ).astype(helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type))
        for info in walk.fed_inputs(model.graph)
    }


def make_case(model, folder, feeds=None):
    store = Store(folder)
    feeds = random_feeds(model) if feeds is None else feeds
    for tensor in walk.all_tensors(model):
        store.take_over(tensor)
    return Case(model, {name: store.put_value(value) for name, value in feeds.items()}, store)


def evaluate(case):
    """Every top-level tensor by unoptimized ONNX Runtime, or None if it refuses the case."""
    model = onnx.ModelProto()
    model.CopyFrom(whole_model(case))
    for node in model.graph.node:
        model.graph.output.extend(
            onnx.ValueInfoProto(name=name)
            for name in walk.writes(node)
            if name not in case.output_names
        )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        values = session.run(None, case.feeds())
    except Exception:  # its exceptions share no base class
        return None
    return {info.name: value for info, value in zip(model.graph.output, values, strict=True)}


def record(case):
    values = evaluate(case)
    assert values is not None, "ONNX Runtime refuses the case"
    return Recording(case, values)


def scene_of(case, **known):
    return Scene(record(case), evaluate, **{"wrong_outputs": case.output_names, **known})


def assert_valid(case):
    onnx.checker.check_model(whole_model(case), full_check=True)
