"""repro.py exits with 1 while the bug is there, 0 once it is fixed, and 2 if it cannot tell."""

import ast
import shutil
import sys
import zipfile

import pytest

from tests.explain.simulated import SIMULATED, planted
from tests.graphs import parse
from tests.report.results import X, reduce, run_script

pytestmark = pytest.mark.slow

MODEL = parse("g (float[2,4] x) => (float[2,4] y) {y = Sin(x)}")


def test_the_zip_reproduces_from_any_directory(relu_clip, tmp_path):
    with zipfile.ZipFile(relu_clip.zip_path) as archive:
        archive.extractall(tmp_path / "un packed")
    (folder,) = (tmp_path / "un packed").iterdir()
    files = sorted(each for each in folder.rglob("*") if each.is_file())
    assert [each.relative_to(folder).as_posix() for each in files] == relu_clip.record["files"]
    done = run_script(folder, cwd=tmp_path)
    assert done.returncode == 1 and "expected" in done.stdout
    assert run_script(folder, "disable=FuseReluClip", cwd=folder).returncode == 0
    assert sorted(each for each in folder.rglob("*") if each.is_file()) == files
    for script in folder.glob("*.py"):
        nodes = list(ast.walk(ast.parse(script.read_bytes())))
        names = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
        names |= {a.name for node in nodes if isinstance(node, ast.Import) for a in node.names}
        foreign = {name.partition(".")[0] for name in names} - sys.stdlib_module_names
        assert foreign <= {"numpy", "onnx", "onnxruntime", "ml_dtypes"}


def test_it_says_when_it_cannot_run(relu_clip, tmp_path):
    folder = shutil.copytree(relu_clip.folder, tmp_path / "copy")
    assert run_script(folder, "opt=bogus").returncode == 2
    assert run_script(folder, "--help").returncode == 2
    (folder / "adapter.py").write_text("import a_backend_that_is_missing")
    done = run_script(folder)
    assert done.returncode == 2 and "pip install onnxruntime" in done.stderr


def test_no_option_is_ignored(relu_clip):
    for option, said in [
        ("disabel=FuseReluClip", "no option 'disabel'"),
        ("python=other", "run this script in the environment"),
        ("env.A=1", "run this script in the environment"),
    ]:
        done = run_script(relu_clip.folder, option)
        assert done.returncode == 2 and said in done.stderr
    assert run_script(relu_clip.folder, "session.disable_prepacking=1").returncode == 1


def test_hostile_names_stay_text(hostile):
    done = run_script(hostile.folder)
    assert done.returncode == 1
    assert done.stdout.replace("\n", "").isprintable() and "\n# heading" not in done.stdout


@pytest.mark.parametrize(
    ("kind", "options", "settings"),
    [
        ("error", "fault=error", {}),
        ("crash", "fault=crash", {}),
        ("hang", "fault=hang", {"timeout": 1.0}),
    ],
)
def test_every_kind_of_fault(tmp_path, kind, options, settings):
    backend = f"{SIMULATED}:when=Sin,{options}"
    result = reduce(
        MODEL, tmp_path / "out", inputs={"x": X}, backend=backend, passes=["delete"], **settings
    )
    assert result.kind == kind and result.record["verified"]
    assert f"{kind} for Sin" in (result.folder / "report.md").read_text("utf-8")
    assert run_script(result.folder).returncode == 1
    assert run_script(result.folder, "off=first").returncode == 0
    assert run_script(result.folder, "fault=unsupported").returncode == 2
    if kind == "error":  # only another release may word it otherwise
        source = (adapter := result.folder / "adapter.py").read_text()
        adapter.write_text(source := source.replace("cannot lower", "FAIL : we cannot lower"))
        assert run_script(result.folder).returncode == 2
        adapter.write_text(source.replace('return "simulated"', 'return "next"'))
        assert run_script(result.folder).returncode == 1


def test_a_flaky_failure_is_repeated(tmp_path):
    backend = f"{SIMULATED}:when=Sin,rate=0.5,seed=1,log={tmp_path / 'log'}"
    result = reduce(MODEL, tmp_path / "out", inputs={"x": X}, backend=backend, passes=["delete"])
    assert result.kind == "flaky" and "change between runs" in result.record["cause"]["summary"]
    done = run_script(result.folder, f"log={tmp_path / 'log'}")
    assert done.returncode == 1 and "runs failed" in done.stdout


def test_a_function_leaves_the_adapter_to_the_reader(tmp_path):
    backend = planted(when="Sin")
    result = reduce(MODEL, tmp_path / "out", inputs={"x": X}, backend=backend, passes=["delete"])
    done = run_script(result.folder)
    assert done.returncode == 2 and "adapter.py" in done.stderr
    assert "python repro.py" not in (result.folder / "report.md").read_text("utf-8")
