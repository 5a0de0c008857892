import pytest

from tests import graphs, simulated_backend
from tests.triage.campaigns import members, save, table_in, triage, zips_under

pytestmark = pytest.mark.slow


def with_tanh(length, name):
    """The simulated faults go by the node's name, so the reduced cases are alike in all else."""
    model = graphs.chain(length, {1: "Tanh"})
    model.graph.node[1].name = name
    return model


def test_two_bugs_in_one_operator_stay_apart(tmp_path):
    models = {"a.onnx": with_tanh(2, "p"), "b.onnx": with_tanh(3, "q"), "c.onnx": with_tanh(3, "p")}
    spec = f"{simulated_backend.__file__}:when=p,when2=q,switches=1"
    triage(save(tmp_path / "models", models), "--backend", spec, "-o", tmp_path / "out", "-j", "1")
    table = table_in(tmp_path / "out")
    assert members(table) == {"bug-001": {"a.onnx", "c.onnx"}, "bug-002": {"b.onnx"}}
    assert [(bug["kind"], bug["operators"]) for bug in table["bugs"]] == [
        ("mismatch", ["Tanh"])
    ] * 2


def test_a_case_that_cannot_be_anonymized_gets_no_zip(tmp_path):
    top, out = save(tmp_path / "models", {"a.onnx": with_tanh(2, "secret")}), tmp_path / "out"
    triage(top, "--backend", f"{simulated_backend.__file__}:when=secret", "-o", out, "--anonymize")
    assert [bug["zip"] for bug in table_in(out)["bugs"]] == [None]
    assert zips_under(out) == [] and (out / "bug-001/repro.py").exists()
