"""What both reports show: the record, and the values and dumps that it does not hold."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import onnx

from reducer.graph import walk
from reducer.graph.recording import Recording
from reducer.graph.save import whole_model
from reducer.graph.store import Value
from reducer.oracle.compare import Tolerance
from reducer.report.result import Explained, WrongOutput
from reducer.report.spelling import clipped
from reducer.report.wording import value_text

PRINTED_BYTES, PRINTED_CHARACTERS = 32 * 1024, 12_000


@dataclass(frozen=True, repr=False)
class Contents:
    record: Explained
    recording: Recording
    expected: Mapping[str, Value]
    got: Mapping[str, Value]
    tolerances: Mapping[str, Tolerance]
    original_length: int
    """The number of nodes, Constants included, that an `original_index` counts among."""
    dumps: Mapping[str, str] = field(default_factory=dict)
    snippet: str = ""
    """The text of snippet.py, where there is one."""

    def model_text(self) -> str:
        """In ONNX's text syntax; empty for a model that nobody would read so."""
        case = self.recording.case
        if case.model.ByteSize() + case.stored_bytes > PRINTED_BYTES:
            return ""
        try:
            text = onnx.printer.to_text(whole_model(case))
        except UnicodeDecodeError:  # string attributes are bytes
            return ""
        return clipped(str(text).strip(), PRINTED_CHARACTERS)

    def inputs(self) -> dict[str, Value]:
        case = self.recording.case
        return {i.name: self.recording.value(i.name) for i in walk.fed_inputs(case.model.graph)}

    def differences(self, output: WrongOutput) -> list[tuple[str, str, str]]:
        """Rows of index, expected and actual. Where no element is to blame, the whole values."""
        if output.elements or output.name not in self.got:
            return [(each.index, each.expected, each.actual) for each in output.elements]
        return [("all", value_text(self.expected[output.name]), value_text(self.got[output.name]))]

    def known(self, tensor: str) -> bool:
        """Whether the recording has the tensor's true value."""
        made_up = self.recording.made_up and tensor in self.recording.computed
        return self.recording.has(tensor) and not made_up
