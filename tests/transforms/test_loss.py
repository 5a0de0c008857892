"""What a converter or quantizer is meant to lose is rounding, and a fault beside it still shows."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import reducer
from tests.graphs import parse
from tests.transforms.pipelines import examined


def layers(seed=0):
    model = parse(
        "g (float[4,32] x) => (float[4,32] y) {a = MatMul(x, w) b = Relu(a) y = MatMul(b, v)}"
    )
    rng = np.random.default_rng(seed)
    for name in "wv":
        weight = rng.normal(0, 0.2, (32, 32)).astype("f")
        model.graph.initializer.append(numpy_helper.from_array(weight, name))
    return model


def to_float16(gain=1.0):
    """With float16 inputs and outputs too."""

    def convert(model):
        for tensor in model.graph.initializer:
            value = numpy_helper.to_array(tensor) * gain
            tensor.CopyFrom(numpy_helper.from_array(value.astype(np.float16), tensor.name))
        for info in (*model.graph.input, *model.graph.output):
            info.type.tensor_type.elem_type = TensorProto.FLOAT16
        return model

    return convert


def to_int8(gain=1.0):
    def quantize(model):
        weights, nodes = list(model.graph.initializer), list(model.graph.node)
        del model.graph.initializer[:], model.graph.node[:]
        for tensor in weights:
            value, name = numpy_helper.to_array(tensor), tensor.name
            scale = np.abs(value).max() / 127
            held = {"_q": np.rint(value / scale).astype(np.int8), "_s": np.float32(scale * gain)}
            for suffix, array in held.items():
                model.graph.initializer.append(numpy_helper.from_array(array, name + suffix))
            operands = [name + suffix for suffix in held]
            model.graph.node.append(helper.make_node("DequantizeLinear", operands, [name]))
        model.graph.node.extend(nodes)
        return model

    return quantize


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("tool", "said"), [(to_float16, "rounds to float16"), (to_int8, "quantizes")]
)
def test_the_loss_that_is_meant_is_no_failure(tmp_path, tool, said, seed):
    with examined(tmp_path, [tool()], layers(seed)) as (found, _):
        assert str(found.checker.loss(found.case)) == said
        assert found.status == "rounding" or (found.status, tool) == ("agrees", to_float16)


def test_float16_weights_alone_tell_of_the_loss_where_the_inputs_are_tokens(tmp_path):
    def convert(model):
        table = model.graph.initializer[0]
        table.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(table).astype("f2"), "w"))
        model.graph.node[0].output[0] = "half"
        model.graph.node.insert(1, helper.make_node("Cast", ["half"], ["a"], to=TensorProto.FLOAT))
        return model

    model = parse("g (int64[4] x) => (float[4,32] y) {a = Gather(w, x) y = MatMul(a, v)}")
    model.graph.initializer.extend(layers().graph.initializer)
    with examined(tmp_path, [convert], model) as (found, _):
        assert found.status != "fails" and found.checker.loss(found.case).half


@pytest.mark.parametrize("tool", [to_float16(1.02), to_int8(1.25)])
def test_a_wrong_scale_shows_through_it(tmp_path, tool):
    with examined(tmp_path, [tool], layers()) as (_, blame):
        assert blame.outcome == "differs"


def test_a_tool_that_loses_nothing_is_allowed_nothing(tmp_path):
    def blurs(model):
        weight = model.graph.initializer[0]
        weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * 1.005, weight.name))
        return model

    with examined(tmp_path, [blurs], layers()) as (found, _):
        assert not found.checker.loss(found.case)
        assert found.status == "fails"


@pytest.mark.slow
def test_an_overflow_is_by_design_and_names_its_node(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) {s = Mul(x, x) y = Neg(s)}")
    feeds = {"x": np.array([300, 2], "f")}
    found = reducer.check(model, inputs=feeds, transforms=to_float16(), repeat=1)
    assert not found.agrees and found.blame is None
    assert "Mul_s (Mul) computes 90000" in found.by_design
