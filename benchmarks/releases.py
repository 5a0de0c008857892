"""Bisects real bugs whose releases are known, and runs each snippet with and without the bug.

python -m benchmarks.releases [CASE ...]
"""

import json
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from benchmarks.corpus import FOLDER
from benchmarks.markdown import print_header, print_machine, print_row, seconds, yes_or_no
from benchmarks.meter import measure
from benchmarks.selection import case_parser, picked
from benchmarks.subject import COMMAND
from reducer.commands.bisect import NOT_TRIED
from reducer.workers.environment import TELEMETRY_OFF
from reducer.workers.published import NO_WHEEL, WITHDRAWN, published
from reducer.workers.releases import release_of

BOUNDS = ("last_good", "first_bad", "first_fixed")
NO_TELEMETRY = TELEMETRY_OFF | {"CI": "true"}  # older releases of OpenVINO heed only the second


def bisect(name: str, case: dict[str, str], out: Path) -> tuple[dict[str, Any], float]:
    model, inputs = FOLDER / name / "model.onnx", FOLDER / name / "inputs.npz"
    backend = f"{case['backend']}:version={case['start']}"
    argv = [*COMMAND, "bisect", model, "--inputs", inputs, "--backend", backend, "-j", "1"]
    usage = measure([*argv, "-o", out], Path.cwd(), sampled=False)
    if usage.code:
        sys.exit(usage.output)
    return json.loads((out / "result.json").read_text()), usage.seconds


def snippet_passes(backend: str, version: str, out: Path) -> bool:
    (release := release_of(backend, version)).fetch(lambda text: None)
    return not measure([release.python, "snippet.py"], out, env=NO_TELEMETRY, sampled=False).code


def main() -> None:
    cases = tomllib.loads((FOLDER / "releases.toml").read_text())
    names = picked(cases, case_parser(__doc__).parse_args().cases)
    print_machine()
    print_header(
        *("case", "last good", "first bad", "first fixed", "as recorded", "releases run"),
        *("snippet's lines", "it fails, then passes", "time"),
    )
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            case, out = cases[name], Path(scratch, "result")
            record, took = bisect(name, case, out)
            found, unrun = record["bisection"], (NO_WHEEL, WITHDRAWN, NOT_TRIED)
            run = sum(each["detail"] not in unrun for each in found["releases"])
            offered = sum(not why for why in published(found["package"]).values())
            right = case.get("first_fixed") or case["last_good"]
            passes = [snippet_passes(case["backend"], v, out) for v in (case["start"], right)]
            print_row(
                name,
                *(record[key] or "none" for key in BOUNDS),
                yes_or_no(all(record[key] == case.get(key) for key in BOUNDS)),
                f"{run} of {offered}",
                len((out / "snippet.py").read_text().splitlines()),
                yes_or_no(passes == [False, True]),
                seconds(took),
            )


if __name__ == "__main__":
    main()
