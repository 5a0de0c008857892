"""What a release wrote opens in every later one. Add a zip for each new format; change none."""

import json
import zipfile
from pathlib import Path

import pytest

import reducer
from reducer.report.record import FORMAT

RELEASED = Path(__file__).with_name("released")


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
