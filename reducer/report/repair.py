"""The types of repair.json. docs/reference/repair.md describes every key.

A key that is added needs a default. This imports nothing heavy, so that --help is quick.
"""

from typing import Literal

from msgspec import Struct

FORMAT = 1
RECORD, REPORT, MODEL, KEPT_NODES = "repair.json", "report.md", "model.onnx", "kept-nodes.txt"


class Change(Struct, frozen=True):
    summary: str
    """What was done, as a sentence."""
    nodes: tuple[str, ...]
    why: str
    without: str = ""
    """What is wrong if this change alone is left out."""


class Conversion(Struct, frozen=True):
    """The figures of `repair --to`."""

    to: str
    rtol: float
    atol: float | None
    kept_nodes: tuple[str, ...]
    convertible_nodes: int
    multiply_adds_kept: float | None
    """The share that is still in float32. None if the model has no products to count."""
    average: float | None = None
    """The default tolerance also limits an output's average relative error."""


class Switch(Struct, frozen=True):
    """Settings of the backend under which the unchanged model is right."""

    names: tuple[str, ...]
    code: str
    """How a user of the backend applies them. It may be empty."""


class RunTimes(Struct, frozen=True):
    """Seconds for the fastest of several runs on the backend. None for what does not run."""

    original: float | None
    repaired: float | None
    switched: float | None


class RepairRecord(Struct, kw_only=True):
    tool: Literal["onnx-reduce"]
    format: int
    status: Literal["repaired", "not_found"]
    model: str
    goal: str
    changes: list[Change] = []
    before: str = ""
    after: str = ""
    reason: str = ""
    tried: list[str] = []
    searched_inputs: list[str] = []
    unseen_inputs: list[str] = []
    largest_sizes: dict[str, int] = {}
    conversion: Conversion | None = None
    switch: Switch | None = None
    run_times: RunTimes | None = None
    bytes_before: int = 0
    bytes_after: int = 0
    checks: int = 0
    stopped: str | None = None
    notes: list[str] = []
    fingerprint: dict[str, str] = {}
    files: list[str] = []
