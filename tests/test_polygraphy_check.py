"""The check command of Polygraphy's own recipe works unchanged under our --check."""

import json
import os
import subprocess
import sys
import sysconfig

import numpy as np
import onnx
import pytest

from tests.graphs import parse

polygraphy_json = pytest.importorskip("polygraphy.json", reason="needs the `bench` extra")

RECORD = (
    "polygraphy run model.onnx --onnxrt --graph-optimization-level ORT_DISABLE_ALL "
    "--load-inputs in.json --onnx-outputs mark all --save-outputs golden.json",
    "polygraphy data merge in.json golden.json -o lw.json",
)
CHECK = (
    "--fail-regex Mismatched.outputs --check polygraphy run polygraphy_debug.onnx --onnxrt "
    "--load-inputs lw.json --load-outputs golden.json --atol 1e-3 --rtol 1e-3"
)
# ONNX Runtime takes the Relu on Clip's bound for one on its data.
MODEL = """g (float[2,3] x, float m) => (float[2,3] y) {
    a = Tanh(x)
    b = Neg(m)
    r = Relu(b)
    c = Clip(a, "", r)
    d = Sin(c)
    y = Add(d, a)
}"""


@pytest.mark.slow
def test_polygraphys_check_command_finds_the_faulty_pair(tmp_path, pytestconfig):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    env = {**os.environ, "PATH": path, "PYTHONPATH": str(pytestconfig.rootpath)}
    feeds = {
        "x": np.linspace(-2, 1, 6, dtype=np.float32).reshape(2, 3),
        "m": np.array(-0.5, np.float32),
    }
    onnx.save(parse(MODEL), tmp_path / "model.onnx")
    polygraphy_json.save_json([feeds], str(tmp_path / "in.json"))
    ours = [sys.executable, "-m", "reducer", "model.onnx", "--inputs", "in.json", "-o", "out"]

    for argv in (*map(str.split, RECORD), [*ours, *CHECK.split()]):
        done = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    record = json.loads((tmp_path / "out" / "result.json").read_text())
    assert record["verified"]
    assert [node["op_type"] for node in record["nodes"]] == ["Relu", "Clip"]
    assert not (tmp_path / "polygraphy_debug.onnx").exists()
