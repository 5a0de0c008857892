import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.slow

X = np.float32([[1, -2, 3], [-4, 5, -6]])


@pytest.fixture
def tvm(host):
    return host("tvm")


@pytest.mark.parametrize(
    ("options", "remedy"), [({"target": "abacus"}, "llvm"), ({"pipeline": "O3"}, "default, zero")]
)
def test_bad_options_are_refused_with_the_remedy(tvm, options, remedy):
    with pytest.raises(ValueError, match=remedy):
        tvm.version(options)


def test_the_zero_pipeline_fuses(tvm, save):
    model = save("(float[2,3] x) => (float[2,3] y) {t = Add(x, x) y = Relu(t)}")
    assert_array_equal(tvm.outputs(model, {"x": X}, pipeline="zero"), [2 * X.clip(0)])
    assert "fused_add_relu" in tvm.inspect(model, {"pipeline": "zero"})["relax.fused.txt"]


@pytest.mark.parametrize("operator", ["Reshape", "ReduceSum"])
def test_a_shape_that_is_not_constant_is_a_limit(tvm, save, operator):
    model = save(f"(float[1,1] x, int64[2] s) => (float[?,?] y) {{y = {operator}(x, s)}}")
    with pytest.raises(NotImplementedError, match=f"^{operator}: "):
        tvm.outputs(model, {"x": X[:1, :1], "s": np.array([0, 1])})


def test_an_error_leads_with_its_operator(tvm, save):
    model = save("(float[3] a, float[2] b) => (float[?] y) {y = Add(a, b)}")
    with pytest.raises(RuntimeError, match=r"^Add: .*not broadcastable") as error:
        tvm.outputs(model, {"a": X[0], "b": X[0, :2]})
    assert not isinstance(error.value, NotImplementedError)


def test_a_switch_turns_its_pass_off(tvm, save):
    model = save("(float[2,3] x) => (float[2,3] y) {t = Add(x, x) y = Relu(t)}")
    zero = {"pipeline": "zero"}
    assert "FuseOps" in tvm.switches(model, zero) and "FuseOps" not in tvm.switches(model, {})
    off = tvm.switch_off(zero, tvm.switches(model, zero))
    assert_array_equal(tvm.outputs(model, {"x": X}, **off), [2 * X.clip(0)])
    assert "fused_add_relu" not in tvm.inspect(model, off)["relax.fused.txt"]
