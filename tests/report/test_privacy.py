"""Nothing that is shared names this machine; with --anonymize, nothing names the model."""

import getpass
import os
import platform
import sys

import numpy as np
import onnx
import pytest

from reducer.api import run_reduce
from reducer.commands.settings import Settings
from reducer.report import archive
from reducer.report.folder import stored_result
from reducer.report.privacy import Privacy
from tests.explain.simulated import SIMULATED, planted
from tests.graphs import parse
from tests.report.results import X, files_holding, reduce, run_script, zipped

TALKATIVE = """
import getpass, os, platform

def said(model):
    return f"{getpass.getuser()}@{platform.node()} cannot read '{__file__}' for {model}"

def compile(model, options):
    if b"Sin" in open(model, "rb").read():
        raise RuntimeError(f"{said(model)} at /tmp/layer.0/Sin\\nin {os.path.expanduser('~')}")

def run(compiled, feeds): ...

def inspect(model, options):
    return {"ir.txt": said(model) + " loc(/tmp/layer.0/Sin)", "../escape.txt": ""}

def command_line(model, feeds, expected, options):
    return {"commands": [["tool", f"--model={model}", "a b; c"]], "files": {"in.bin": b"1"}}
"""


@pytest.fixture
def alice(monkeypatch):
    for variable in ("USER", "LOGNAME"):
        monkeypatch.setenv(variable, "alice42")


@pytest.mark.parametrize(
    ("text", "shared"),
    [
        ("at /home/alice42/models/a.onnx:3", "at <path>/a.onnx:3"),
        ("in /home/alice42", "in <path>/<user>"),
        ("'/srv/my secret/plans/a.onnx' failed", "'<path>/a.onnx' failed"),
        ("file:///tmp/x/y.mlir -L/tmp/x/lib", "file://<path>/y.mlir -L<path>/lib"),
        (r"C:\Users\bob\a.onnx", "<path>/a.onnx"),
        ("alice42@lab7.example.org, lab7", "<user>@<host>, <host>"),
        ("/encoder/layer.0/Add/Fusion /tmp/layer.0/Add_1 x:/usr/net/Mul", None),
        ("/onnxruntime_src/core/graph.cc:12 </layer> a/b/c https://x.invalid/tmp/y", None),
    ],
)
def test_what_is_scrubbed(alice, monkeypatch, text, shared):
    monkeypatch.setattr(platform, "node", lambda: "lab7.example.org")
    names = ["/encoder/layer.0/Add", "/tmp/layer.0/Add", "x:/usr/net/Mul", "/home"]
    assert Privacy(names, ["/srv/my secret"]).scrub(text) == (shared or text)


@pytest.mark.slow
def test_a_backend_that_names_the_machine(alice, tmp_path):
    home = tmp_path / "top secret"
    home.mkdir()
    (home / "talkative.py").write_text(TALKATIVE)
    model = parse("g (float[2,4] x) => (float[2,4] y) {y = Sin(x)}")
    model.graph.node[0].name = "/tmp/layer.0/Sin"
    model.graph.node[0].doc_string = f'File "{home}/train.py", line 3'
    onnx.save(model, home / "model.onnx")
    np.savez(home / "inputs.npz", x=X)
    options = {"inputs": home / "inputs.npz", "backend": home / "talkative.py"}
    result = reduce(home / "model.onnx", tmp_path / "alice42", passes=["delete"], **options)
    files = zipped(result)
    private = [tmp_path.name, "secret", "alice", sys.prefix, f"@{platform.node()}"]
    assert getpass.getuser() == "alice42"
    assert files_holding([*private, f"in {os.path.expanduser('~')}", ".onnx-reduce"], files) == []
    assert b"loc(/tmp/layer.0/Sin)" in files["reproducer/backend/ir.txt"]
    assert files["reproducer/backend/run.sh"].endswith(b" 'a b; c'\n")
    assert "at /tmp/layer.0/Sin" in result.record["fault"]["message"]
    assert files_holding(["escape.txt"], files) == [("reproducer/adapter.py", "escape.txt")]
    assert run_script(result.folder).returncode == 1


def secret_model():
    model = parse(
        """SECRET_graph (float[SECRET_batch,4] SECRET_x) => (float[SECRET_batch,4] SECRET_y)
        <float[4] SECRET_w = {0.123, 0.456, 0.789, 0.321}> {
            SECRET_a = Neg(SECRET_x)  SECRET_b = Mul(SECRET_a, SECRET_w)
            SECRET_c = Sin(SECRET_b)  SECRET_y = Cos(SECRET_c)}"""
    )
    model.doc_string = model.producer_name = "SECRET"
    return model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "settings", "left"),
    [
        ("wrong", {"only_outputs": ["SECRET_y"]}, False),
        ("error", {"passes": ["delete"], "keep": ["Cos_SECRET_y"]}, True),
    ],
)
def test_no_original_name_is_left(tmp_path, fault, settings, left):
    onnx.save(secret_model(), tmp_path / "SECRET.onnx")
    np.savez(tmp_path / "SECRET.npz", SECRET_x=X, SECRET_stray=X)
    result = reduce(
        tmp_path / "SECRET.onnx",
        tmp_path / "SECRET-reduced",
        inputs=tmp_path / "SECRET.npz",
        backend=f"{SIMULATED}:when=Mul>Sin,fault={fault},switches=1",
        anonymize=True,
        **settings,
    )
    folder = {p.name: p.read_bytes() for p in result.folder.rglob("*") if p.is_file()}
    assert files_holding(["SECRET"], zipped(result) | folder) == []
    record = result.record
    assert record["verified"] and record["anonymized"]["applied"]
    assert bool(record["anonymized"]["original_values_left"]) == left
    assert record["cause"]["first_wrong_node"] == "n1"
    assert (record["cause"]["passes"], record["cause"]["on_original"]) == (["first"], "cured")


@pytest.mark.slow
def test_a_failure_that_needs_a_name_is_not_zipped(tmp_path):
    backend, inputs = planted(when="Sin_SECRET_c"), {"SECRET_x": X}
    result = reduce(
        secret_model(), tmp_path / "out", inputs=inputs, backend=backend, anonymize=True
    )
    assert result.record["verified"] and not result.record["anonymized"]["applied"]
    assert "NOT anonymized" in result.record["warnings"][-1]
    assert os.listdir(tmp_path) == ["out"] and "report.md" not in result.record["files"]


@pytest.mark.slow
def test_a_checkpoint_says_that_it_is_not_anonymized(tmp_path):
    def interrupt(reduction):
        raise KeyboardInterrupt

    options = {"inputs": [{"SECRET_x": X}], "backend": planted(when="Sin"), "anonymize": True}
    with pytest.raises(KeyboardInterrupt):
        run_reduce(Settings(model=secret_model(), output=tmp_path, **options), print, interrupt)
    assert "NOT anonymized" in stored_result(tmp_path).anonymized.summary
    assert not archive.archive_path(tmp_path).exists()


@pytest.mark.slow
def test_a_stopped_search_shares_no_stack_trace(tmp_path):
    def interrupt(reduction):
        raise KeyboardInterrupt

    model = secret_model()
    for node in model.graph.node:
        node.doc_string = "/data/some one/hidden plan/net.py(3): forward"
    options = {"inputs": [{"SECRET_x": X}], "backend": planted(when="Sin")}
    with pytest.raises(KeyboardInterrupt):
        run_reduce(Settings(model=model, output=tmp_path / "a", **options), print, interrupt)
    assert b"hidden plan" not in (tmp_path / "a" / "model.onnx").read_bytes()
    result = reduce(model, tmp_path / "b", passes=["delete"], **options)
    assert files_holding(["hidden plan", "some one"], zipped(result)) == []
