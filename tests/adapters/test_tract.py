import io
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from reducer.adapters import tract as adapter

X = np.float32([[1, -2, 3], [-4, 5, -6]])


@pytest.fixture
def tract(host):
    return host("tract")


def test_an_input_can_be_an_output(tract, save):
    model = save("(float[2,3] x) => (float[2,3] y, float[2,3] x) {y = Neg(x)}")
    assert_array_equal(tract.outputs(model, {"x": X}), [-X, X])


@pytest.mark.parametrize("operator", ["Reshape", "ReduceSum"])
def test_a_shape_that_is_not_constant_is_a_limit(tract, save, operator):
    model = save(f"(float[1,1] x, int64[2] s) => (float[?,?] y) {{y = {operator}(x, s)}}")
    with pytest.raises(NotImplementedError):
        tract.outputs(model, {"x": X[:1, :1], "s": np.array([0, 1])})


def test_an_error_leads_with_its_operator_and_root_cause(tract, save):
    model = save("(float[3] a, float[2] b) => (float[?] y) {y = Add(a, b)}")
    with pytest.raises(RuntimeError, match=r"^Add: .*broadcast") as error:
        tract.outputs(model, {"a": X[0], "b": X[0, :2]})
    assert not isinstance(error.value, NotImplementedError)


@pytest.mark.parametrize(("shape", "needs_facts"), [("2,3", False), ("?,3", True)])
def test_the_bundle_holds_inputs_and_outputs_by_name(tract, save, shape, needs_facts):
    model = save(f"(float[{shape}] file) => (float[{shape}] y) {{y = Neg(file)}}")
    native = tract.command_line(model, {"file": X}, [-X], {})
    bundle = np.load(io.BytesIO(native["files"]["io.npz"]))
    assert list(bundle) == ["file", "y"]
    assert_array_equal(list(bundle.values()), [X, -X])
    (command,) = native["commands"]
    assert "--assert-output-bundle" in command
    assert ("--input-facts-from-bundle" in command) == needs_facts


def test_a_release_with_the_old_interface_is_refused(monkeypatch):
    monkeypatch.setattr(adapter, "_import", lambda: SimpleNamespace(version=lambda: "0.22.4"))
    with pytest.raises(ValueError, match=r"before 0\.23"):
        adapter.version({})
