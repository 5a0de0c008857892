"""A model to reduce, and a measured run of the whole onnx-reduce command on it."""

import compileall
import json
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.meter import Usage, measure

ROOT = Path(__file__).parent.parent
COMMAND = (sys.executable, "-m", "reducer")
PLAIN_ORT = "ort:opt=none"


@dataclass(frozen=True)
class Subject:
    folder: Path
    """Holds model.onnx and inputs.npz."""
    backend: str = "ort"
    reference: str = PLAIN_ORT

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    @property
    def inputs(self) -> Path:
        return self.folder / "inputs.npz"


@dataclass(frozen=True)
class Reduced:
    usage: Usage
    record: dict[str, Any]
    """The run's result.json."""
    folder: Path

    @property
    def bytes(self) -> int:
        """The size of the written model and its inputs."""
        files = [*self.folder.glob("model.onnx*"), *self.folder.glob("test_data_set_0/input*")]
        return sum(path.stat().st_size for path in files)

    @property
    def nodes(self) -> str:
        if self.record["status"] != "reduced":
            return f"none ({self.record['status']})"
        return str(self.record["nodes_after"])

    def isolates(self, planted: Sequence[str]) -> bool:
        """Whether the result is made of just these nodes of the original."""
        return {node["original_name"] for node in self.record.get("nodes", ())} == set(planted)


def run_reducer(
    subject: Subject, scratch: Path, *, watch_disk: bool = False, sampled: bool = True
) -> Reduced:
    """With the command's defaults. Its temporary files and its result go under `scratch`."""
    compileall.compile_dir(ROOT / "reducer", quiet=2)  # as an installed package is
    home = Path(tempfile.mkdtemp(prefix="run-", dir=scratch))
    folder = home / "result"
    sides = ("--backend", subject.backend, "--reference", subject.reference)
    usage = measure(
        [*COMMAND, subject.model, "--inputs", subject.inputs, *sides, "-o", folder],
        ROOT,
        env={"TMPDIR": str(home)},
        watched=home if watch_disk else None,
        sampled=sampled,
    )
    written = folder / "result.json"
    record = json.loads(written.read_text()) if written.exists() else {}
    if not record.get("complete"):
        raise SystemExit(f"onnx-reduce ended with {usage.code} on {subject.model}:\n{usage.output}")
    return Reduced(usage, record, folder)
