import os

import pytest

from reducer.errors import InputError
from reducer.workers.spec import parse_spec


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("ort", {}),
        ("ort:opt=none,threads=2", {"opt": "none", "threads": "2"}),
        ("ort:disable=A,B,opt=all", {"disable": "A,B", "opt": "all"}),
        ("iree:flags=--a=1,2 --b=x:y", {"flags": "--a=1,2 --b=x:y"}),
        ("onnx-mlir:flags=--plugin=pass.py", {"flags": "--plugin=pass.py"}),
    ],
)
def test_options(text, options):
    assert parse_spec(text).options == options


def test_paths_hold_from_any_directory_and_stay_out_of_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = parse_spec("glow:bin=build/Repro,backend=CPU,env.KEY=secret,python=venv/bin/python")
    assert spec.options["bin"] == os.path.abspath("build/Repro")
    assert spec.python == os.path.abspath("venv/bin/python")
    assert spec.env == {"KEY": "secret"}
    assert "Repro" not in spec.label
    assert "venv" not in spec.label
    assert "secret" not in spec.label


def test_an_adapter_path_may_hold_spaces_and_colons(tmp_path):
    path = tmp_path / "é a:b.py"
    path.touch()
    spec = parse_spec(f"{path}:level=2")
    assert (spec.adapter, spec.options) == (path, {"level": "2"})


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("glwo", "Did you mean 'glow'"),
        ("missing.py", "no such adapter"),
        ("ort:none", "not key=value"),
        ("ort:opt=none,opt=all", "given twice"),
    ],
)
def test_mistakes_are_named(text, said):
    with pytest.raises(InputError, match=said):
        parse_spec(text)
