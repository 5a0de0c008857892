"""result.json as typed: what a release wrote opens whole, and anything else is refused."""

import contextlib
import json
import zipfile

import numpy as np
import pytest

from reducer.errors import InputError
from reducer.report.folder import ResultFolder, stored_result, write_record
from reducer.report.result import Reduced, from_json
from tests.report.records import RELEASED, released_json, released_record


def without_new_keys(now, old):
    if isinstance(old, dict):
        return {key: without_new_keys(now[key], each) for key, each in old.items()}
    if isinstance(old, list):
        return [without_new_keys(*pair) for pair in zip(now, old, strict=True)]
    return now


@pytest.mark.parametrize("name", ["format-1.zip", "resume-1.zip", "triage-1.zip"])
def test_a_released_record_loses_nothing(name):
    with zipfile.ZipFile(RELEASED / name) as archive:
        text = archive.read(next(n for n in archive.namelist() if n.endswith("/result.json")))
    record, stored = from_json(text), json.loads(text)
    again = json.loads(record.to_json())
    assert isinstance(record, Reduced)
    assert without_new_keys(again, stored) == stored


def test_odd_bytes_in_names_and_numpy_options_are_written(tmp_path):
    record = released_record(model="\udcff.onnx")
    record.options |= {"rtol": np.float64(0.5), "seed": np.int64(3)}
    write_record(tmp_path, record)
    stored = stored_result(tmp_path)
    assert (stored.model, stored.options["rtol"], stored.options["seed"]) == (record.model, 0.5, 3)


@pytest.mark.parametrize(
    "text",
    [
        "[]",
        '{"tool": "onnx-reduce", "status": "reduced"',
        json.dumps(released_json(tool="another")),
        json.dumps(released_json(files=7)),
        json.dumps(released_json(nodes=[{"name": "a"}])),
    ],
    ids=["a list", "cut short", "a stranger's", "a wrong type", "a missing key"],
)
def test_a_strangers_or_damaged_record_is_refused_and_kept(tmp_path, text):
    (tmp_path / "result.json").write_text(text)
    with contextlib.closing(ResultFolder(tmp_path)) as folder:
        with pytest.raises(InputError, match=r"result\.json is not ours, or is damaged"):
            folder.require_no_foreign_files()
        folder.clear()
    assert (tmp_path / "result.json").read_text() == text
