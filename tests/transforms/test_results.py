"""Whole runs, with the tool in a process of its own."""

import shlex
import subprocess
import sys

import onnx
import pytest

import reducer
from tests.graphs import chain, random_feeds
from tests.transforms import simulated
from tests.transforms.pipelines import PLANTED, tool

pytestmark = pytest.mark.slow

MODEL = chain(6, PLANTED)
FEEDS = random_feeds(MODEL)


def spec(fault):
    return f"{simulated.__file__}:fault={fault}"


def reduce(folder, transforms, **options):
    options = {"inputs": FEEDS, "output": folder / "out", "jobs": 1, **options}
    return reducer.reduce(MODEL, transforms=transforms, passes=["grow", "delete"], **options)


def repro(result, *arguments):
    argv = [sys.executable, result.folder / "repro.py", *arguments]
    return subprocess.run(argv, capture_output=True, check=False).returncode


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def test_a_pipelines_result_names_the_stage_and_the_pass_and_shows_both_models(tmp_path):
    result = reduce(tmp_path, ["opset:to=19", spec("differs")], jobs=2)
    cause, folder = result.record["cause"], result.folder
    assert operators(result.model_path) == ["Sin", "Tanh"]
    assert operators(folder / "transformed.onnx") == ["Cos", "Tanh"]
    assert onnx.load(folder / "transforms/given_to_transform2.onnx").opset_import[0].version == 19
    assert cause["blame"] == {"transform": 1, "outcome": "differs", "detail": None}
    assert (cause["passes"], cause["on_original"]) == (["fuse_sin_tanh"], "cured")
    assert cause["workaround"] == "model = simulated(model, off=['fuse_sin_tanh'])"
    assert result.record["backend"] == "ort:opt=none"
    assert result.record["reader_must_supply"] is None
    report, page = ((folder / f"report.{each}").read_text() for each in ("md", "html"))
    assert "simulated.py 1.2.3: wrong result for Sin + Tanh" in report.splitlines()[0]
    assert "\n-   [n2] t2 = Sin (" in report and "\n+   [n2] t2 = Cos (" in report
    assert '<td class="added">   [n2] t2 = Cos (' in page
    assert repro(result, "transform2.disable=fuse_sin_tanh") == 0
    with pytest.raises(reducer.InputError, match="give each --transform yourself"):
        reducer.check(result.zip_path)


def test_a_tool_that_crashes_is_reduced_and_leaves_no_output(tmp_path):
    result = reduce(tmp_path, spec("crashes"))
    assert (result.kind, result.nodes_after) == ("crash", 2)
    assert result.record["cause"]["blame"]["outcome"] == "crashed"
    assert result.record["verified"] and result.record["reader_must_supply"] is None
    assert not (result.folder / "transformed.onnx").exists()


def test_a_tool_that_hangs_is_named():
    found = reducer.check(MODEL, inputs=FEEDS, transforms=spec("hangs"), timeout=1)
    assert (found.kind, found.blame.outcome) == ("hang", "hung")


def test_a_command_runs_where_the_user_is_and_stays_out_of_the_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private tool.py").write_text(
        "import pathlib, sys\n"
        "data = pathlib.Path(sys.argv[1]).read_bytes()\n"
        "pathlib.Path(sys.argv[2]).write_bytes(data.replace(b'\\3Sin', b'\\3Cos'))\n"
    )
    command = f"{shlex.quote(sys.executable)} -S 'private tool.py' {{model}} {{output}}"
    result = reduce(tmp_path, command)
    assert operators(result.folder / "transformed.onnx") == ["Cos"]
    assert "give repro.py transform1.run=" in result.record["reader_must_supply"]
    files = (result.folder / name for name in result.record["files"])
    assert not any(b"private tool" in each.read_bytes() for each in files)
    assert repro(result) == 2


def test_a_function_is_verified_without_the_script(tmp_path):
    result = reduce(tmp_path, tool("invalid"))
    assert (result.kind, result.nodes_after, result.record["verified"]) == ("error", 2, True)
    assert "The transform was a Python function" in result.record["reader_must_supply"]


def test_a_run_is_not_resumed_with_other_transforms(tmp_path):
    reduce(tmp_path, tool("differs"), max_checks=1)
    with pytest.raises(reducer.InputError, match="differs in the backend"):
        reduce(tmp_path, [], backend="ort:opt=none", resume=True)
