"""What a release wrote opens in every later one. Add a zip for each new format; change none."""

import json
import zipfile
from pathlib import Path

import pytest

import reducer
from reducer.report.result import FORMAT
from tests.triage.campaigns import members, save, table_in, triage, wrong

RELEASED = Path(__file__).with_name("released")
HEALTHY = "simulated_backend.py"
FAULTY = f"{HEALTHY}:when=Sin>Tanh"


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_stored_result_opens_with_its_inputs_and_backends(number):
    path = RELEASED / f"format-{number}.zip"
    with zipfile.ZipFile(path) as archive:
        record = json.loads(archive.read(f"format-{number}/result.json"))
    comparison = reducer.check(path, repeat=1)
    assert record["format"] == number
    assert comparison.inputs == "test_data_set_0"
    assert (comparison.backend, comparison.reference) == (record["backend"], record["reference"])
    assert [each.name for each in comparison.outputs] == [
        each["name"] for each in record["wrong_outputs"]
    ]


def unpacked(name, folder, monkeypatch):
    """Each holds the simulated backend as it was then, since stored work names it by its bytes."""
    with zipfile.ZipFile(RELEASED / name) as archive:
        archive.extractall(folder)
    monkeypatch.chdir(folder)


@pytest.mark.slow
def test_a_run_that_a_release_stopped_is_resumed(tmp_path, monkeypatch):
    unpacked("resume-1.zip", tmp_path, monkeypatch)
    earlier = json.loads(Path("m-reduced/result.json").read_bytes())
    sides = {"backend": FAULTY, "reference": HEALTHY, "inputs": "in.npz", "jobs": 1}
    resumed = reducer.reduce("m.onnx", resume=True, **sides)
    unbroken = reducer.reduce("m.onnx", output="unbroken", **sides)
    assert not earlier["complete"] and resumed.record["minimal"]
    assert resumed.record["steps"][: len(earlier["steps"])] == earlier["steps"]
    assert resumed.model_path.read_bytes() == unbroken.model_path.read_bytes()


@pytest.mark.slow
def test_a_releases_triage_is_added_to_and_its_bugs_keep_their_names(tmp_path, monkeypatch):
    unpacked("triage-1.zip", tmp_path, monkeypatch)
    save(tmp_path / "models", {"again.onnx": wrong()})
    sides = "--backend", f"{tmp_path}/{FAULTY}", "--reference", tmp_path / HEALTHY
    triage(tmp_path / "models", *sides, "-o", tmp_path / "bugs")
    table = table_in(tmp_path / "bugs")
    assert members(table) == {"bug-001": {"fails.onnx", "again.onnx"}}
    assert [each["model"] for each in table["agrees"]] == ["healthy.onnx"]
