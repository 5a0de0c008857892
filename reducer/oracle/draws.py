"""Runs a case's nudged twin on the recorder. Each run is a draw of how it might have rounded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from reducer.graph.float16 import Widened
from reducer.graph.recording import Recording
from reducer.graph.store import Value, arrays_in
from reducer.oracle.nudge import nudged
from reducer.oracle.precision import Bits, Precision
from reducer.oracle.rig import Rig
from reducer.run_cache import run_cache
from reducer.workers.backend import Backend
from reducer.workers.runner import Outputs
from reducer.workers.spec import Spec

DRAWS = 10  # a value on an edge stays on its side in all of them one time in a thousand
BATCH_BYTES = 2**29  # of the draws that one compiled twin makes
EARLY_NODES, EARLY_BYTES = 2000, 2**28  # a larger twin is too dear to make on a guess


@dataclass(frozen=True)
class Draws:
    rig: Rig
    precision: Precision
    recording: Recording

    def __call__(
        self, outputs: Sequence[str], count: int, seed: int = 0
    ) -> Iterator[dict[str, Value]]:
        """Fewer than `count`, or none, where the twin cannot be run."""
        recorder, recording = self.rig.setup.recorder, self.recording
        if recorder is None or recording.made_up or not all(map(recording.has, outputs)):
            return
        lower = self.precision.of_both_sides(recording)
        each_draw = sum(a.nbytes for name in outputs for a in arrays_in(recording.value(name)))
        while count and _draws_anew(recorder):
            twin = _twin(recording, tuple(outputs), tuple(lower.items()), seed)
            batch = min(count, 1 + BATCH_BYTES // (1 + each_draw))
            outcome = self.rig.run_helper(recorder, twin.case, batch, as_is=True)
            _twin.cache_clear()  # it is thrice the case, and has served
            if not isinstance(outcome, Outputs):
                break
            seed, count = seed + batch, count - batch
            while outcome.runs:  # so that only one is resident at a time
                yield twin.narrowed(outcome.runs.pop())
        # Others may repeat a seed's numbers. And a flip that changes a size can spoil a run, which
        # must not cost the other draws.
        for each in range(seed, seed + count):
            twin = nudged(recording, outputs, lower, each)
            outcome = self.rig.run_helper(recorder, twin.case, as_is=True)
            if isinstance(outcome, Outputs):
                yield from map(twin.narrowed, outcome.runs)
            elif outcome.stage == "compile" or outcome.kind != "error":
                break

    def begin(self) -> None:
        """With one output, the first draws are known before the model is known to differ."""
        recorder, case = self.rig.setup.recorder, self.recording.case
        cheap = case.nodes <= EARLY_NODES and case.bytes <= EARLY_BYTES
        known = len(case.output_names) == 1 and not self.recording.made_up
        if recorder and _draws_anew(recorder) and cheap and known:
            twin = _twin(self.recording, case.output_names, (), 0)
            self.rig.begin_helper(recorder, twin.case, DRAWS, as_is=True)


@run_cache(1)  # a run that was begun is found by its very case
def _twin(
    recording: Recording, outputs: tuple[str, ...], lower: tuple[tuple[int, Bits], ...], seed: int
) -> Widened:
    return nudged(recording, outputs, dict(lower), seed)


def _draws_anew(recorder: Backend) -> bool:
    """Whether each run of one session has other random numbers."""
    return isinstance(recorder, Spec) and recorder.name == "ort"
