"""Records as the first release wrote them, to be varied by tests."""

import json
import zipfile
from pathlib import Path

from reducer.report.result import from_json

RELEASED = Path(__file__).parents[1] / "commands" / "released"


def released_json(**keys):
    with zipfile.ZipFile(RELEASED / "format-1.zip") as archive:
        return json.loads(archive.read("format-1/result.json")) | keys


def released_record(**keys):
    return from_json(json.dumps(released_json(**keys)))
