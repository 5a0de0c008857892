"""No result is lost because its script cannot run, and none says "fixed" when it cannot tell."""

import json
import os
import resource
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import reducer
from reducer.api import run_reduce
from reducer.cli.arguments import without_secrets
from reducer.commands.settings import Settings
from reducer.commands.user_code import code_of
from reducer.search.events import Note, Phase
from reducer.workers.backend import Backend
from reducer.workers.check_command import CheckCommand
from reducer.workers.spec import parse_spec
from reducer.workers.worker import Adapter
from tests.graphs import parse
from tests.report.results import X, files_holding, reduce, run_script, zipped

MODEL = parse("g (float[2,4] x) => (float[2,4] y) {y = Sin(x)}")
KEY = "k3y/of+the-licence"
ADAPTER = """
# SIMULATED: a runtime for one Sin, which is wrong while `broken` holds.
import os, sys
import numpy as np
{top}
def version(options):
    return os.environ.get("RELEASE", "2.0")

def compile(model, options):
    if b"Sin" not in open(model, "rb").read():
        raise NotImplementedError
    {compiling}
    return {broken}

def run(compiled, feeds):
    return [np.sin(*feeds.values()) + np.float32(compiled)]
"""


def adapter(folder, broken="True", top="", compiling="", name="runtime.py"):
    (folder / name).write_text(ADAPTER.format(broken=broken, top=top, compiling=compiling))
    return folder / name


def reduced(folder, backend, **options):
    options = {"inputs": {"x": X}, "passes": ["delete"], **options}
    result = reduce(MODEL, folder / "out", backend=backend, **options)
    assert result.status == "reduced" and result.record["verified"]
    return result


@pytest.mark.slow
def test_an_interpreter_with_only_numpy_and_the_backend(tmp_path):
    (tmp_path / "onnx.py").write_text("raise ModuleNotFoundError('No module named onnx')")
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{tmp_path}" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    result = reduced(tmp_path, f"{adapter(tmp_path)}:python={python}")
    assert result.record["reader_must_supply"] is None
    done = subprocess.run([python, result.folder / "repro.py"], capture_output=True, check=False)
    assert done.returncode == 1 and done.stdout.endswith(b"The bug is present.\n")


@pytest.mark.slow
def test_a_script_that_cannot_run_is_found_early_and_loses_nothing(tmp_path):
    (tmp_path / "kernels.bin").touch()
    backend = adapter(tmp_path, top="open(os.path.dirname(__file__) + '/kernels.bin').close()")
    given = {"inputs": [{"x": X}], "passes": ["delete"], "output": tmp_path / "out", "jobs": 1}
    events = []
    (result,) = run_reduce(Settings(model=MODEL, backend=backend, **given), events.append)
    early = events[: events.index(Phase("reduce"))]
    assert any(isinstance(each, Note) and "kernels.bin" in each.text for each in early)
    assert result.record["verified"] and result.model_path.exists()
    assert b"repro.py could not" in zipped(result)["out/report.md"]
    assert run_script(result.folder).returncode == 2


@pytest.mark.slow
def test_an_option_with_a_slash_is_kept_and_a_local_path_is_asked_for(tmp_path):
    broken = "options.get('rule') == 'fuse/sin' and 'plugin' in options"
    result = reduced(tmp_path, f"{adapter(tmp_path, broken)}:rule=fuse/sin,plugin={tmp_path}")
    assert files_holding([str(tmp_path)], zipped(result)) == []
    done = run_script(result.folder)
    assert done.returncode == 2 and "plugin=" in done.stdout
    assert run_script(result.folder, "plugin=mine").returncode == 1
    assert run_script(result.folder, "plugin=mine", "rule=none").returncode == 0


@pytest.mark.slow
def test_the_script_names_the_release_that_ran_and_the_one_that_failed(tmp_path, monkeypatch):
    result = reduced(tmp_path, adapter(tmp_path, "version(options) == '2.0'"))
    monkeypatch.setenv("RELEASE", "2.1")
    done = run_script(result.folder)
    assert done.returncode == 0 and "runtime.py 2.1. The failure was reported on 2.0" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("anonymize", [False, True])
def test_a_variable_is_named_and_its_value_left_out(tmp_path, monkeypatch, anonymize):
    refusal = "if key := os.environ.get('KEY'): raise RuntimeError(f'Sin is denied to {key}!')"
    hooks = (
        "def inspect(model, options): return {'ir.txt': 'for ' + os.environ['KEY']}\n"
        "def command_line(*_): return {'commands': [['t', '-k' + os.environ['KEY']]], 'files': {}}"
    )
    backend = adapter(tmp_path, "False", hooks, refusal)
    spec = f"{backend}:env.KEY={KEY},env.MODE=fastest,share_env=MODE"
    result = reduced(tmp_path, spec, anonymize=anonymize)
    files = zipped(result)
    assert files_holding([KEY, "licence"], files) == []
    assert sum(b"<KEY>" in files[name] for name in files if "/backend/" in name) == 2
    assert "variable KEY" in result.record["reader_must_supply"]
    assert "'MODE': 'fastest'" in (result.folder / "repro.py").read_text()
    done = run_script(result.folder)
    assert done.returncode == 2 and "variable KEY" in done.stdout
    monkeypatch.setenv("KEY", "the reader's own")
    assert run_script(result.folder).returncode == 1


def test_the_command_that_goes_on_holds_no_secret():
    spec = f"ort:env.KEY={KEY},env.N=4,env.MODE=fastest,share_env=MODE"
    shown = spec.replace(KEY, "<KEY>")
    assert str(parse_spec(spec)) == spec
    argv = ["m.onnx", "--backend", spec, f"--reference={spec}"]
    assert without_secrets(argv) == ["m.onnx", "--backend", shown, f"--reference={shown}"]


@pytest.mark.slow
def test_a_backend_that_prints_for_ever_fills_no_disk(tmp_path):
    backend = adapter(tmp_path, compiling="while True: os.write(1, b'busy ' * 10_000)")
    result = reduced(tmp_path, backend, timeout=1.0)
    assert result.kind == "hang"

    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))

    argv = [sys.executable, result.folder / "repro.py"]
    done = subprocess.run(argv, preexec_fn=small_files, capture_output=True, check=False)
    assert done.returncode == 1 and done.stdout.endswith(b"The bug is present.\n")


@pytest.fixture(scope="module")
def from_another_interpreter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    result = reduced(folder, f"{adapter(folder)}:python={sys.executable},env.RELEASE=1.0")
    return result.folder


def rewritten(result, folder, **keys):
    """A copy, as a built-in backend would have left it."""
    copy = shutil.copytree(result, folder / "copy")
    record = json.loads((copy / "result.json").read_bytes()) | {"backend": "ort"} | keys
    (copy / "result.json").write_text(json.dumps(record))
    return copy


@pytest.mark.slow
def test_check_does_not_drop_the_interpreter_or_a_variable(from_another_interpreter, tmp_path):
    result = rewritten(from_another_interpreter, tmp_path)
    with pytest.raises(reducer.InputError, match=r"python= and env.RELEASE=, on release 1\.0"):
        reducer.check(result)
    comparison = reducer.check(result, backend="ort", repeat=1)
    assert comparison.agrees
    assert any("This ran ort 1." in each and "on ort 1.0" in each for each in comparison.notes)


@pytest.mark.slow
def test_check_compares_with_the_stored_outputs(from_another_interpreter, tmp_path):
    """Today's backend and today's reference agree with each other, and not with what is right."""
    result = rewritten(from_another_interpreter, tmp_path, left_out={}, versions={})
    right = np.sin(X) - 1
    onnx.save_tensor(onnx.numpy_helper.from_array(right), result / "test_data_set_0/output_0.pb")
    assert reducer.check(result, repeat=1).kind == "mismatch"
    assert reducer.check(result, backend=adapter(tmp_path, "-1"), repeat=1).agrees
    assert reducer.check(result, reference="ort:opt=none", repeat=1).agrees
    with pytest.raises(reducer.InputError, match="does not give the result's stored outputs"):
        reducer.reduce(result, output=tmp_path / "again")


@pytest.mark.slow
def test_resume_refuses_the_verdicts_of_a_script_that_was_edited(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "check.sh"
    script.write_text('echo ran >> "$2"; ! grep -q Sin "$1"')
    model = parse("g (float[2,4] x) => (float[2,4] y) {a = Neg(x) b = Sin(a) y = Abs(b)}")
    options = {"check_command": ["sh", "check.sh", "{model}", "log.txt"], "max_checks": 1}
    assert not reducer.reduce(model, **options).record["complete"]
    assert not reducer.reduce(model, resume=True, **options).record["complete"]
    script.write_text('! grep -q Abs "$1"')
    with pytest.raises(reducer.InputError, match="the check script"):
        reducer.reduce(model, resume=True, **options)


@pytest.mark.parametrize(
    ("backend", "edited"),
    [
        (CheckCommand(("python", "check.py")), "check.py"),
        (CheckCommand(("python", "check.py")), "rules.py"),
        (CheckCommand(("python", "-m", "check")), "check.py"),
        (CheckCommand(("sh", "-c", "cd . && python check.py {model}")), "check.py"),
        (CheckCommand(("./tool", "{model}")), "tool"),
        (CheckCommand(("timeout", "5", "./tool")), "tool"),
        ("glow:bin=./tool", "tool"),
    ],
)
def test_what_counts_as_the_users_code(tmp_path, monkeypatch, backend, edited):
    monkeypatch.chdir(tmp_path)
    for name, text in {"check.py": "import rules", "rules.py": "", "tool": "#!/bin/sh"}.items():
        (tmp_path / name).write_text(text)
    backend = Backend(Adapter(parse_spec(backend)) if isinstance(backend, str) else backend)
    before = code_of(backend)
    os.utime(edited, (0, 0))
    assert code_of(backend) == before
    with open(edited, "a") as file:
        file.write("\n# edited")
    assert code_of(backend) != before
