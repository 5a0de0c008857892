"""What is wrong with the set-up is refused with its remedy, and never becomes a reproducer."""

import onnx
import pytest
from onnx import helper

from reducer.errors import InputError
from tests.graphs import chain
from tests.search.in_process import healthy

pytestmark = pytest.mark.slow


def with_operator(domain, operator):
    model = chain(3, {1: operator})
    model.graph.node[1].domain = domain
    model.opset_import.append(helper.make_opsetid(domain, 1))
    return model


def lacks(operator, message):
    def backend(model, feeds):
        if any(node.op_type == operator for node in model.graph.node):
            raise message
        return healthy(model, feeds)

    return backend


def test_an_ir_version_from_the_future_is_refused(reduce, tmp_path):
    model = chain(3)
    model.ir_version = onnx.IR_VERSION + 5
    with pytest.raises(InputError, match=rf"IR version {model.ir_version}, but ort .* at most"):
        reduce(model)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("error", [RuntimeError, NotImplementedError])
def test_any_backend_is_asked_for_the_newest_opset_that_it_reads(reduce, error):
    def old_release(model, feeds):
        if model.opset_import[0].version > 15:
            raise error("cannot parse the model")
        return healthy(model, feeds)

    with pytest.raises(InputError, match=r"has opset 18, .* at most 15\. .* for opset 15"):
        reduce(chain(3), backend=old_release)


def test_an_operator_that_fails_only_in_a_new_opset_is_still_a_finding(reduce):
    def backend(model, feeds):
        faulty = lacks("Relu", RuntimeError("bad kernel"))
        return (faulty if model.opset_import[0].version > 15 else healthy)(model, feeds)

    assert reduce(chain(3, {1: "Relu"}), backend=backend, passes=["delete"]).kind == "error"


@pytest.mark.parametrize(
    ("backend", "remedy"),
    [
        ("ort", "custom_ops=PATH in the SPEC"),
        (lacks("Frob", NotImplementedError("cannot lower a node")), "adapter that registers it"),
    ],
)
def test_a_custom_operator_without_its_library_is_refused(reduce, backend, remedy):
    with pytest.raises(InputError, match=f"custom operator my:Frob.*{remedy}"):
        reduce(with_operator("my", "Frob"), backend=backend)


def test_a_known_operator_that_the_backend_lacks_is_still_a_finding(reduce):
    backend = lacks("Gelu", NotImplementedError("no kernel for Gelu"))
    result = reduce(with_operator("com.microsoft", "Gelu"), backend=backend, passes=["delete"])
    assert [node["op_type"] for node in result.record["nodes"]] == ["Gelu"]


@pytest.mark.parametrize(
    ("said", "remedy"),
    [
        ("Failed to construct locale with name:en_US.UTF-8", "localedef"),
        ("libcudnn.so.9: cannot open shared object file", "LD_LIBRARY_PATH"),
    ],
)
def test_what_the_machine_lacks_for_one_operator_is_refused(reduce, said, remedy):
    with pytest.raises(InputError, match=remedy):
        reduce(chain(3, {1: "Sin"}), backend=lacks("Sin", RuntimeError(said)))


def test_a_backend_that_dies_of_any_model_is_refused(reduce, tmp_path):
    (tmp_path / "dies.py").write_text("import os\ncompile = run = lambda *_: os.abort()")
    with pytest.raises(InputError, match=r"whatever it is given.*SIGABRT"):
        reduce(chain(3), backend="dies.py")
