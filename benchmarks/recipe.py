"""Polygraphy at its best: sanitize, record, merge, reduce by bisection, reduce linearly."""

import base64
import json
import sys
import sysconfig
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx

from benchmarks import lean_check
from benchmarks.corpus import Case
from benchmarks.meter import Usage, measure
from benchmarks.subject import PLAIN_ORT, Subject
from reducer.graph.walk import count_nodes, fed_inputs

TIME_LIMIT = 240.0
POLYGRAPHY = (sys.executable, str(Path(sysconfig.get_path("scripts"), "polygraphy")))
VALUES = "values.json"


@dataclass(frozen=True)
class Outcome:
    seconds: float
    memory: int
    checks: int
    nodes_checked: int
    nodes: int | None
    bytes: int | None
    """Both are None without a result that shows the failure."""
    remarks: tuple[str, ...]


class _Stopped(Exception):
    """A command of the recipe failed, or the time ran out."""


@dataclass
class Recipe:
    case: Case
    subject: Subject
    folder: Path
    python: str = sys.executable
    """The interpreter that has the backend."""
    sampled: bool = True
    _counted: list[Usage] = field(default_factory=list)
    _remarks: list[str] = field(default_factory=list)

    def run(self) -> Outcome:
        """Time Polygraphy's own commands. What is done here to prepare and verify is free."""
        (self.folder / "checked").mkdir(parents=True)
        (self.folder / "in.json").write_text(_as_json(self.subject.inputs))
        if not self._shows(self.subject.model, "in.json"):
            raise SystemExit(f"{self.case.name} does not fail under the lean check.")
        result = None
        try:
            model = self._sanitized()
            self._record(model)
            for mode in ("bisect", "linear"):
                result = model = self._reduce(model, mode)
        except _Stopped as stopped:
            self._remarks.append(str(stopped))
        if result and not self._shows(result, VALUES):
            self._remarks.append("its result does not show the failure")
            result = None
        checked = [count_nodes(onnx.load(path)) for path in (self.folder / "checked").iterdir()]
        return Outcome(
            sum(usage.seconds for usage in self._counted),
            max(usage.tree_memory for usage in self._counted),
            len(checked),
            sum(checked),
            count_nodes(onnx.load(result)) if result else None,
            self._bytes(result) if result else None,
            tuple(self._remarks),
        )

    def _sanitized(self) -> Path:
        folded, inputs = self.folder / "folded.onnx", np.load(self.subject.inputs)
        shapes = [f"{name}:[{','.join(map(str, value.shape))}]" for name, value in inputs.items()]
        sanitize = ("surgeon", "sanitize", str(self.subject.model), "-o", str(folded))
        usage = measure(
            [*POLYGRAPHY, *sanitize, "--fold-constants", "--override-input-shapes", *shapes],
            self.folder,
            sampled=self.sampled,
        )
        if usage.code == 0 and self._shows(folded, "in.json"):
            self._counted.append(usage)
            return folded
        self._remarks.append("sanitize skipped")
        return self.subject.model

    def _record(self, model: Path) -> None:
        self._command(
            "run",
            *("run", str(model), "--onnxrt", "--graph-optimization-level", "ORT_DISABLE_ALL"),
            *("--load-inputs", "in.json", "--onnx-outputs", "mark", "all"),
            *("--save-outputs", "golden.json"),
        )
        self._command("merge", "data", "merge", "in.json", "golden.json", "-o", VALUES)

    def _reduce(self, model: Path, mode: str) -> Path:
        result = self.folder / f"{mode}.onnx"
        check = self._check("polygraphy_debug.onnx", VALUES, live=self.case.reference != PLAIN_ORT)
        self._command(
            mode,
            *("debug", "reduce", str(model), "-o", str(result), "--mode", mode),
            *("--load-inputs", VALUES, "--fail-code", str(lean_check.PRESENT)),
            *("--check", *check, "--keep", "checked"),
        )
        return result

    def _command(self, step: str, *arguments: str) -> None:
        left = TIME_LIMIT - sum(usage.seconds for usage in self._counted)
        usage = measure([*POLYGRAPHY, *arguments], self.folder, limit=left, sampled=self.sampled)
        self._counted.append(usage)
        if usage.code is None:
            raise _Stopped(f"out of time in {step}")
        if usage.code:
            lines = usage.output.strip().splitlines()
            reason = next((line[3:] for line in lines if line.startswith("[!]")), lines[-1])
            raise _Stopped(f"{step} dies ({reason.strip()[:160]})")

    def _check(self, model: Path | str, values: str, *, live: bool) -> list[str]:
        """`live` runs the reference, where the recorded values cannot stand for it."""
        case = self.case
        argv = [self.python, lean_check.__file__, str(model), values]
        argv += ["--backend", case.backend, *(["--error", case.error] if case.error else [])]
        return argv + (["--reference", case.reference] if live else [])

    def _shows(self, model: Path, values: str) -> bool:
        usage = measure(self._check(model, values, live=True), self.folder)
        return usage.code == lean_check.PRESENT

    def _bytes(self, model: Path) -> int:
        """Polygraphy writes no inputs, but its result needs them as ours does."""
        recorded = lean_check.recorded_values(str(self.folder / VALUES))
        inputs = (recorded(info.name) for info in fed_inputs(onnx.load(model).graph))
        return model.stat().st_size + sum(int(value.nbytes) for value in inputs)


def _as_json(inputs: Path) -> str:
    """An .npz in Polygraphy's format, which wraps the same .npy files."""
    with zipfile.ZipFile(inputs) as archive:
        arrays = {
            name.removesuffix(".npy"): {
                "array": base64.b64encode(archive.read(name)).decode(),
                "polygraphy_class": "ndarray",
            }
            for name in archive.namelist()
        }
    return json.dumps([arrays])
