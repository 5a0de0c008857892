"""The bytes that cross a `via=` while MiniLM is reduced, with one real ONNX Runtime bug in it.

They must stay under 1.5 times the model, and the result must be that of a local run. The far side
is this machine, behind a command that copies both streams to files, which are then measured.
"""

import argparse
import shlex
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.faults import plant_fourth_power
from benchmarks.hub import MINILM
from benchmarks.markdown import print_header, print_machine, print_row, seconds, size, yes_or_no
from benchmarks.subject import Reduced, run_reducer

MOST_SENT = 1.5


def _files(run: Reduced) -> list[bytes]:
    paths = [run.folder / "model.onnx", *sorted(run.folder.glob("test_data_set_0/*"))]
    return [path.read_bytes() for path in paths]


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as name:
        scratch, model = Path(name), MINILM.load()
        plant_fourth_power(model.graph)
        subject = MINILM.save(model, scratch / "minilm")
        tapped = shlex.join(["sh", "-c", 'tee -a "$0/sent" | "$@" | tee -a "$0/received"', name])
        local = run_reducer(subject, scratch, sampled=False)
        backend = f"ort:via={tapped},python={sys.executable}"
        far = run_reducer(replace(subject, backend=backend), scratch, sampled=False)
        whole, sent, received = (
            path.stat().st_size for path in (subject.model, scratch / "sent", scratch / "received")
        )
        same = _files(far) == _files(local)
        print_header(
            *("model", "checks", "sent", "received", "wall time", "without via="),
            "the same result",
        )
        print_row(
            size(whole),
            far.record["checks"],
            f"{size(sent)} ({sent / whole:.2f} of the model)",
            size(received),
            seconds(far.usage.seconds),
            seconds(local.usage.seconds),
            yes_or_no(same),
        )
    return int(not same or sent >= MOST_SENT * whole)


if __name__ == "__main__":
    raise SystemExit(main())
