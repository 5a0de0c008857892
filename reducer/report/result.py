"""The types of result.json. docs/reference/results.md describes every key.

A key that is added to a format needs a default, so that what earlier releases wrote still opens.
This imports nothing heavy, so that --help is quick.
"""

import json
from typing import Any, Final, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType, field

from reducer.align.place import Place
from reducer.report.spelling import model_names, sides

FORMAT = 1
TOOL: Final = "onnx-reduce"


class Versions(Struct):
    tool: str = field(name=TOOL)
    backend: str
    reference: str | None
    onnx: str
    numpy: str
    python: str


class Platform(Struct):
    system: str
    release: str
    distribution: str | None
    machine: str
    processor: str | None


class Transform(Struct):
    spec: str
    version: str
    install: str | None = None
    code: str | None = None
    left_out: list[str] = []
    in_backend: bool = False


class Device(Struct):
    name: str
    driver: str
    libraries: list[str]
    software: bool


class Anonymity(Struct):
    applied: bool
    summary: str
    original_values_left: list[str] | None = None


class Rounding(Struct):
    node: str
    op_type: str
    evidence: str


class Overflow(Struct):
    node: str
    op_type: str
    value: float | None
    limit: float


class Fault(Struct):
    stage: str
    signal: str | None
    unsupported: bool
    operators: list[str]
    summary: str
    message: str
    pattern: str

    @property
    def text(self) -> str:
        """The summary holds the message's first line."""
        return "\n".join([self.summary, *self.message.splitlines()[1:]])


class Element(Struct):
    index: str
    expected: str
    actual: str


class WrongOutput(Struct):
    name: str
    category: str
    summary: str
    fails_allclose: bool
    elements: list[Element]


class Flaky(Struct):
    trials: int
    failing_trials: int
    odd_trials: int
    runs: int
    failing_runs: int
    repeats: int
    confidence: float


class Node(Struct):
    name: str
    op_type: str
    inputs: list[str]
    outputs: list[str]
    attributes: list[str]
    input_types: list[str | None]
    original_name: str | None
    original_index: int | None
    input_values: list[str | None] = []


class OtherFailure(Struct):
    kind: str
    summary: str


class Step(Struct):
    pass_name: str
    summary: str
    nodes: int
    bytes: int
    checks: int


class Opinion(Struct):
    supports: str
    precision: str | None
    summary: str


class Experiment(Struct):
    claim: str
    method: str
    found: bool
    outcome: str


class StaleRead(Struct):
    summary: str
    node: str
    wanted: str
    found: str
    instruction: str | None
    after_pass: str | None = field(name="pass")
    second: str | None = None


class Good(Struct):
    summary: str
    same_inputs: bool


class Blame(Struct):
    transform: int | None
    outcome: str
    detail: str | None = None


class Cause(Struct, kw_only=True):
    summary: str = ""
    finding: str = ""
    blame: Blame | None = None
    first_wrong_node: str | None = None
    first_wrong_inside: str | None = None
    first_wrong_tensor: str | None = None
    wrong_alone: bool | None = None
    bystanders: list[str] = []
    passes: list[str] = []
    passes_for_original: list[str] = []
    on_original: str | None = None
    workaround: str | None = None
    repair: str | None = None
    opset: int | None = None
    kernels: list[str] = []
    by_design: str | None = None
    stale_read: StaleRead | None = None
    good: Good | None = None
    experiments: list[Experiment] = []


class BackendFiles(Struct):
    dumps: list[str]
    commands: list[list[str]]
    inputs: list[str]


class ReleaseVerdict(Struct):
    version: str
    verdict: str
    detail: str = ""
    original: str | None = None


class Bisection(Struct):
    package: str
    start: str
    releases: list[ReleaseVerdict]
    summary: str = ""


class Record(Struct, kw_only=True):
    """What every result has. A key that is UNSET is not written."""

    format: int = FORMAT
    tool: Literal["onnx-reduce"] = TOOL
    status: str
    kind: str | None = None
    original_kind: str | None = None
    complete: bool
    stopped: str | None = None
    model: str
    inputs: str
    backend: str
    reference: str | None
    transforms: list[Transform] = []
    left_out: dict[str, Any] | UnsetType = UNSET
    nodes_before: int
    nodes_after: int
    bytes_before: int
    bytes_after: int
    checks: int
    nodes_checked: int
    notes: list[str]
    warnings: list[str]
    options: dict[str, Any]
    """As the user gave them."""
    versions: Versions
    platform: Platform
    device: Device | UnsetType = UNSET
    fingerprint: dict[str, str]
    anonymized: Anonymity | None
    rounding: Rounding | UnsetType | None = UNSET
    after: str | UnsetType = UNSET
    copy: str | UnsetType | None = UNSET
    output_error: float | UnsetType | None = UNSET
    places: list[Place] | UnsetType = UNSET
    files: list[str] = []

    @property
    def sides(self) -> list[str]:
        """What to call the backend and the reference."""
        if self.after:
            return model_names(self.model, self.after)
        versions = self.versions.backend, self.versions.reference or ""
        named = [each.spec for each in self.transforms if not each.in_backend]
        return sides(self.backend, self.reference, versions, named)

    def to_json(self) -> str:
        """msgspec's own encoder refuses the surrogates that stand for a name's odd bytes."""
        plain = msgspec.to_builtins(self, enc_hook=lambda numpy_scalar: numpy_scalar.item())
        return json.dumps(plain, indent=2, allow_nan=False) + "\n"


class Reduced(Record, kw_only=True):
    """A result with a reproducer."""

    symptom: str
    verified: bool
    minimal: bool
    fault: Fault | None = None
    wrong_outputs: list[WrongOutput] = []
    overflow: Overflow | UnsetType = UNSET
    flaky: Flaky | None = None
    cause: Cause | None = None
    third_opinion: Opinion | None = None
    backend_files: BackendFiles | None = None
    has_expected_outputs: bool = False
    install: str | None = None
    reader_must_supply: str | None = None
    nodes: list[Node]
    other_failures: list[OtherFailure] = []
    steps: list[Step] = []

    @property
    def guilty_transform(self) -> Transform | None:
        at = self.cause.blame.transform if self.cause and self.cause.blame else None
        return None if at is None else self.transforms[at]

    last_good: str | UnsetType | None = UNSET
    first_bad: str | UnsetType | None = UNSET
    first_fixed: str | UnsetType | None = UNSET
    bisection: Bisection | UnsetType = UNSET


class Explained(Reduced, kw_only=True):
    """One that is no checkpoint, and has all that a report needs."""

    kind: str
    cause: Cause
    third_opinion: Opinion
    backend_files: BackendFiles


def from_json(text: str | bytes) -> Record:
    """Raises ValueError, which names the key that is missing or wrong."""
    data = json.loads(text)
    record = msgspec.convert(data, Record)
    return msgspec.convert(data, Reduced) if record.status == "reduced" else record
