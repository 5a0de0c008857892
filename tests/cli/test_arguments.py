import subprocess
import sys

import pytest

from reducer.cli import arguments
from reducer.cli.main import main
from reducer.search.passes.table import PASSES
from tests.cli.command import ROOT


def settings(*argv):
    return arguments.settings_from(arguments.parse(argv))


def test_flags_reach_the_settings():
    got = settings(
        *("m.onnx", "--inputs", "a", "--inputs", "b", "--shape", "x:0:[1,2]", "--atol", "0"),
        *("--range", "x:[0,9]", "--skip", "a,b", "--skip", "c", "-j", "3", "--only-output", "y"),
    )
    assert (got.inputs, got.shapes, got.ranges) == (["a", "b"], {"x:0": (1, 2)}, {"x": (0, 9)})
    assert (got.skip, got.jobs, got.atol, got.only_outputs) == (["a", "b", "c"], 3, 0, ["y"])


@pytest.mark.parametrize(
    ("typed", "command"),
    [
        (["--check", "sh", "-o", "x", "--", "--help"], ["sh", "-o", "x", "--", "--help"]),
        (["--check", "python 'my check.py' {model}"], ["python", "my check.py", "{model}"]),
        (["--check=./run", "--check"], ["./run", "--check"]),
        (["--check", "my check"], ["my check"]),
    ],
)
def test_check_takes_the_rest_of_the_line(typed, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my check").touch()
    assert settings("m.onnx", *typed).check_command == command


def test_several_fail_rules_may_come_before_the_model():
    got = settings("--fail-code", "1", "2", "--fail-regex", "a", "b", __file__, "--check", "x")
    assert (got.model, got.fail_codes, got.fail_patterns) == (__file__, [1, 2], ["a", "b"])


def test_resume_goes_before_the_check_command():
    typed = ["m", "--overwrite", "--check", "x", "--overwrite"]
    assert arguments.resuming(typed) == ["m", "--resume", "--check", "x", "--overwrite"]
    assert arguments.resuming(["--resume", "--", "-m"]) == ["--resume", "--", "-m"]


@pytest.mark.parametrize(
    ("argv", "said"),
    [
        ([], "Name a MODEL"),
        (["--check", "x", "m"], "before --check"),
        (["m", "--over"], "unrecognized arguments: --over"),
        (["m", "--check"], "needs a command"),
        (["m", "--check", "a 'b"], "no closing quotation"),
        (["m", "--rtol", "nan"], "--rtol must be"),
        (["m", "-j", "0"], "--jobs must be"),
        (["m", "--shape", "x"], "--shape x"),
        (["m", "--passes", ","], "at least one pass"),
        (["m", "--skip", "delet"], "Did you mean 'delete'"),
        (["m", "--fail-code", "x", "--check", "c"], "whole numbers"),
        (["m", "--step", "--json"], "cannot be combined"),
        (["m", "--quiet", "--verbose"], "not allowed"),
        (["m", "--manual", "--backend", "ort"], "only one of"),
        (["check", "m", "--step"], "unrecognized"),
        (["missing\x1b[2J.onnx"], "missing\\x1b[2J.onnx"),
    ],
)
def test_bad_usage_is_exit_2_with_the_cause(argv, said, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(argv) == 2
    out, err = capsys.readouterr()
    assert said in err and not out and not list(tmp_path.iterdir())


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "reducer", "--help"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported
    assert imported.isdisjoint({"numpy", "onnx", "networkx", "onnx_graphsurgeon", "prompt_toolkit"})


@pytest.mark.parametrize("job", [[], ["check"]])
def test_the_manual_has_every_flag_and_pass(job, capsys):
    with pytest.raises(SystemExit):
        main([*job, "--help"])
    flags = {word.rstrip(",") for word in capsys.readouterr().out.split() if word[:2] == "--"}
    manual = (ROOT / "docs" / "reference" / "usage.md").read_text(encoding="utf-8")
    assert [flag for flag in flags if f"`{flag}" not in manual] == []
    assert [each.name for each in PASSES if f"`{each.name}`" not in manual] == []
