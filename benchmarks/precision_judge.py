"""Judges a converted model, with no code of the product. It takes only graphs without bodies."""

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto as T
from onnx import helper

WIDE = (T.FLOAT, T.DOUBLE)


def typed(model):
    """A sorted copy, and its element types. Converters leave bad order and stale value_info."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    g = copy.graph
    del g.node[:], g.value_info[:]
    known, todo = {"", *(x.name for x in [*g.input, *g.initializer])}, list(model.graph.node)
    while todo:
        later = []
        for node in todo:
            if any(a.HasField("g") and a.g.node for a in node.attribute):
                raise ValueError("subgraphs are not judged")
            if known.issuperset(node.input):
                g.node.append(node)
                known.update(node.output)
            else:
                later.append(node)
        if len(later) == len(todo):
            raise ValueError("a node reads a tensor that nothing makes")
        todo = later
    inferred = onnx.shape_inference.infer_shapes(copy, check_type=True, strict_mode=True).graph
    types = {
        v.name: v.type.tensor_type.elem_type for v in [*inferred.value_info, *g.input, *g.output]
    }
    return copy, types | {t.name: t.data_type for t in g.initializer}


def faithful(model):
    """Each float16 node as Cast, node, Cast. ONNX Runtime drops only the Casts that it adds."""
    model, types = typed(model)
    nodes = []
    for k, old in enumerate(model.graph.node):
        node, after = onnx.NodeProto(), []
        node.CopyFrom(old)
        node.name = ""
        if node.op_type not in ("Cast", "CastLike") and any(
            types.get(t) == T.FLOAT16 for t in node.input
        ):
            for i, t in enumerate(old.input):
                if types.get(t) == T.FLOAT16:
                    node.input[i] = f"judge/{k}/in{i}"
                    nodes.append(helper.make_node("Cast", [t], [node.input[i]], to=T.FLOAT))
            for i, t in enumerate(old.output):
                if types.get(t) == T.FLOAT16:
                    node.output[i] = f"judge/{k}/out{i}"
                    after.append(helper.make_node("Cast", [node.output[i]], [t], to=T.FLOAT16))
        nodes += [node, *after]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model


def runner(model):
    """A function from feeds to outputs."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = ort.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return lambda feeds: session.run(None, feeds)


def kept(model, to):
    model, types = typed(model)
    nodes = model.graph.node
    if to == "fp16":  # Reshape, Unsqueeze and the like count; Shape and Size read no values
        return sum(
            n.op_type not in ("Cast", "CastLike", "Constant", "Shape", "Size")
            and any(types.get(t) in WIDE for t in [*n.input[:1], *n.output])
            for n in nodes
        )
    eight = {
        n.output[0]
        for n in nodes
        if n.op_type == "DequantizeLinear" and types.get(n.input[0]) in (T.INT8, T.UINT8)
    }
    for n in nodes:  # some quantizers put the pair above a node that only moves values
        if (
            n.op_type in ("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity")
            and n.input[0] in eight
        ):
            eight.add(n.output[0])
    return sum(
        n.op_type in ("MatMul", "Gemm", "Conv") and not eight.issuperset(n.input[:2]) for n in nodes
    )


def excess(want, got, case):
    """The worst error as a multiple of the tolerance: at most 1 passes."""
    if len(want) != len(got) or any(
        w.shape != g.shape or not np.isfinite(g).all() for w, g in zip(want, got, strict=True)
    ):
        return float("inf")
    return max(
        float((abs(g.astype(float) - w) / (case["atol"] + case["rtol"] * abs(w))).max())
        for w, g in zip(want, got, strict=True)
    )
