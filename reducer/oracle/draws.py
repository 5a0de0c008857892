"""Runs a case's nudged twin on the recorder. Each run is a draw of how it might have rounded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from reducer.graph.float16 import Widened
from reducer.graph.recording import Recording
from reducer.graph.store import Value, arrays_in
from reducer.oracle.jitter import reseeded
from reducer.oracle.loss import Loss, coarsened
from reducer.oracle.nudge import nudged
from reducer.oracle.precision import Precision
from reducer.workers.backend import Backend
from reducer.workers.runner import Fault, Outcome, Outputs
from reducer.workers.workers import RunCase, Trial

DRAWS = 10  # a value on an edge stays on its side in all of them one time in a thousand
DEAR_BYTES, DEAR_BYTES_PER_NODE = 2**24, 2**15  # of the tensors that one run computes
BATCH_BYTES = 2**29  # of the draws that one compiled twin makes


@dataclass(frozen=True)
class Draws:
    run: RunCase
    recorder: Backend | None
    precision: Precision
    recording: Recording
    loss: Loss
    _twins: dict[frozenset[str], Widened] = field(default_factory=dict, init=False)
    """By the nodes that they have."""
    _first: list[Mapping[str, Value]] = field(default_factory=list, init=False)
    """The last lone draw of seed 0."""

    @cached_property
    def are_dear(self) -> bool:
        """Whether a draw takes longer than compiling the twin."""
        return self.recording.bytes > DEAR_BYTES + DEAR_BYTES_PER_NODE * self.recording.case.nodes

    def __call__(
        self, outputs: Sequence[str], count: int, seed: int = 0
    ) -> Iterator[Mapping[str, Value]]:
        """Fewer than `count`, or none, where the twin cannot be run."""
        case, flow = self.recording.case, self.recording.flow
        if (count, seed) != (1, 0) or not {*outputs} <= {*case.output_names}:
            yield from self._drawn(outputs, count, seed)
            return
        # A lone draw is dear. Other outputs on the way cost little, and may be asked for next.
        if not (self._first and self._first[0].keys() >= {*outputs}):
            nodes = flow.cone(outputs)
            more = (name for name in case.output_names if flow.producer.get(name) in nodes)
            self._first[:] = self._drawn(list(dict.fromkeys((*outputs, *more))), 1, 0)
        yield from self._first

    def change_a_size(self) -> bool:
        """Whether rounding can change the size of a tensor so that the case no longer runs."""
        if self.recorder is None or self.recording.made_up:
            return False
        twin = self._twin(self.recording.case.output_names).case
        outcome = self.run(replace(self.recorder, emulation=None), twin, Trial(runs=DRAWS))
        return _is_spoilt(outcome)

    def _drawn(
        self, outputs: Sequence[str], count: int, seed: int
    ) -> Iterator[Mapping[str, Value]]:
        recording = self.recording
        if self.recorder is None or recording.made_up or not all(map(recording.has, outputs)):
            return
        recorder = replace(self.recorder, emulation=None)  # a twin rounds in its own way
        each_draw = sum(a.nbytes for name in outputs for a in arrays_in(recording.value(name)))
        # Only ONNX Runtime is known to draw other numbers in each run of one compiled model.
        most = 1 + BATCH_BYTES // (1 + each_draw) if recorder.name == "ort" else 1
        twin = self._twin(outputs)
        while count:
            case, batch = reseeded(twin.case, seed), min(count, most)
            outcome = self.run(recorder, coarsened(case, self.loss.steps, seed), Trial(runs=batch))
            if isinstance(outcome, Outputs):
                while outcome.runs:  # so that only one is resident at a time
                    yield twin.restored(outcome.runs.pop())
            elif not _is_spoilt(outcome):
                return
            elif batch > 1:  # a flip that changes a size spoils a run, and must not cost the rest
                most, batch = 1, 0
            seed, count = seed + batch, count - batch

    def _twin(self, outputs: Sequence[str]) -> Widened:
        if (nodes := frozenset(self.recording.flow.cone(outputs))) not in self._twins:
            lower = self.loss.lowered(self.precision.of_both_sides(self.recording))
            self._twins[nodes] = nudged(self.recording, outputs, lower)
        twin = self._twins[nodes]
        model = twin.case.copy_model()
        for name in outputs:
            model.graph.output.add(name=name)
        return replace(twin, case=twin.case.with_model(model))


def _is_spoilt(outcome: Outcome) -> bool:
    return isinstance(outcome, Fault) and (outcome.kind, outcome.stage) == ("error", "run")
