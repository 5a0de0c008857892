"""Users' adapters as they come: with typos, with other conventions, for types that we lack."""

import numpy as np
import pytest

from reducer.errors import InputError
from tests.graphs import chain, parse
from tests.report.results import run_script
from tests.search.in_process import healthy

pytestmark = pytest.mark.slow


def misspelt(model, feeds):
    raise NameError("name 'sesion' is not defined")


def forgets_to_return(model, feeds):
    healthy(model, feeds)


def has_no_device(model, feeds):
    raise RuntimeError("no device")


@pytest.mark.parametrize("backend", [misspelt, forgets_to_return, has_no_device])
def test_an_adapter_that_fails_on_anything_gives_no_reproducer(reduce, backend):
    with pytest.raises(InputError, match="whatever it is given"):
        reduce(chain(4), backend=backend)


@pytest.mark.parametrize(
    "error", [ImportError("the helper is unavailable"), RuntimeError("No module named 'sympy'")]
)
def test_a_package_that_only_some_models_need_gives_no_reproducer(reduce, error):
    def imports_late(model, feeds):
        if any(node.op_type == "Sin" for node in model.graph.node):
            raise error
        return healthy(model, feeds)

    with pytest.raises(InputError, match=f"cannot import a package.*{error}"):
        reduce(chain(4, {2: "Sin"}), backend=imports_late)


def test_an_error_on_every_piece_of_the_model_is_still_a_finding(reduce):
    def no_doubles(model, feeds):
        if any(value.dtype == np.float64 for value in feeds.values()):
            raise RuntimeError("bad cast")
        return healthy(model, feeds)

    model = parse("g (double[2] x) => (double[2] y) { a = Neg(x)\n y = Abs(a) }")
    result = reduce(model, backend=no_doubles, passes=["delete"])
    assert (result.kind, result.record["warnings"]) == ("error", [])


def test_values_are_compared_where_onnx_runtime_has_no_kernel(reduce):
    def does_nothing(model, feeds):
        return list(feeds.values())

    model = parse("g (double[2] x) => (double[2] y) { y = Atan(x) }")
    inputs = {"x": np.array([1.0, 2.0])}
    result = reduce(model, backend=does_nothing, inputs=inputs, passes=["delete"])
    assert result.kind == "mismatch"
    assert any("onnx-reference stands in" in note for note in result.record["notes"])


def test_strings_returned_as_bytes_do_not_keep_a_fixed_bug_alive(reduce, tmp_path):
    (tmp_path / "encodes.py").write_text(
        "import numpy\n"
        "def compile(model, options): return options['tail']\n"
        "def run(tail, feeds): return [numpy.array([(s + tail).encode() for s in feeds['x']])]\n"
    )
    model = parse("g (string[1] x) => (string[1] y) { y = Identity(x) }")
    inputs = {"x": np.array(["é"], object)}
    result = reduce(model, backend="encodes.py:tail=z", inputs=inputs, passes=["delete"])
    assert [run_script(result.folder, *each).returncode for each in ([], ["tail="])] == [1, 0]
