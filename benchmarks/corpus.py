"""The cases on which onnx-reduce and Polygraphy are compared."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import hub
from benchmarks.faults import plant_fourth_power
from benchmarks.subject import PLAIN_ORT, ROOT, Subject

FOLDER = Path(__file__).with_name("cases")


@dataclass(frozen=True)
class Case:
    name: str
    story: str
    fewest_nodes: int
    """The smallest failing model known."""
    backend: str = "ort"
    reference: str = PLAIN_ORT
    error: str = ""
    """A part of the message of the error; empty for a mismatch."""
    needs: Sequence[str] = ()
    """The older wheels that have the bug."""
    apart: bool = False
    """Left out of the means."""

    def subject(self, scratch: Path) -> Subject:
        if self is MINILM:
            model = hub.MINILM.load()
            plant_fourth_power(model.graph)
            return hub.MINILM.save(model, scratch / self.name)
        sample = ROOT / "samples" / self.name
        folder = sample if sample.is_dir() else FOLDER / self.name
        return Subject(folder, self.backend, self.reference)


MINILM = Case("minilm", "A LayerNorm with the exponent 4 is fused as if that were 2.", 9)


def load_cases() -> dict[str, Case]:
    described = tomllib.loads((FOLDER / "cases.toml").read_text())
    cases = [MINILM, *(Case(name, **fields) for name, fields in described.items())]
    return {case.name: case for case in sorted(cases, key=lambda case: case.apart)}
