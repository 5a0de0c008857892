"""What both reports show: the record, and the values and dumps that it does not hold."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from reducer.align.pair import Pair
from reducer.graph import walk
from reducer.graph.recording import Recording
from reducer.graph.store import Value
from reducer.oracle.compare import Tolerance
from reducer.report.names import ShortNames
from reducer.report.result import Explained
from reducer.report.side_by_side import model_text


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
    pair: Pair | None = None
    """The model and what its transforms made of it."""

    @cached_property
    def names(self) -> ShortNames:
        case = self.recording.case
        return ShortNames(case.node_names, walk.tensor_names(case.model))

    def model_text(self) -> str:
        return model_text(self.recording.case, self.names.in_model_text)

    def inputs(self) -> dict[str, Value]:
        case = self.recording.case
        return {i.name: self.recording.value(i.name) for i in walk.fed_inputs(case.model.graph)}

    def known(self, tensor: str) -> bool:
        """Whether the recording has the tensor's true value."""
        made_up = self.recording.made_up and tensor in self.recording.computed
        return self.recording.has(tensor) and not made_up
