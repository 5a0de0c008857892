"""Finds the nodes to keep in float32, in steps that each add to the last.

The steps are for float16's range, for the error, for what only the written model shows, and for
the user's backend.
"""

import math
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.float16 import LARGEST
from reducer.graph.store import Value
from reducer.oracle.budget import BudgetSpent
from reducer.repairs.form import NoRepair, Repair
from reducer.repairs.precision.accuracy import in_words, rounding_faithfully
from reducer.repairs.precision.changes import change, groups, why_error, why_range
from reducer.repairs.precision.halves import Halves
from reducer.repairs.precision.survey import PRODUCTS, Survey, survey
from reducer.repairs.precision.switches import RANGE_LIMIT, Switches
from reducer.repairs.precision.target import Target
from reducer.repairs.precision.trials import Test, Trials
from reducer.report.repair import Conversion
from reducer.report.spelling import counted
from reducer.search.events import Listener, Phase
from reducer.workers.runner import Outputs

HEADROOM = 0.75
"""The share of the tolerance that the error may take in the search, as other inputs give more."""
CONFIRMED = 0.9
"""Likewise for a second opinion on the same nodes, which is seldom the same to the bit."""
HARMLESS = 0.01
"""An overflow is harmless only if it has next to no effect, as in a mask. One that merely stays
within the tolerance does so by luck."""
LITTLE_GAINED = "Most of the work stays in float32. A wider --rtol or --atol would convert more."
UNTRIED = (
    "None of the search's inputs runs this body, so nothing shows that it may be converted. "
    "Add inputs that do."
)


@dataclass
class Keeping:
    precision: str
    target: Target
    trials: Trials
    listener: Listener
    causes: dict[str, str]
    """The nodes kept so far, each with the name of the step that kept it."""

    def search(self, *, confirms: bool) -> Repair | NoRepair:
        ranked = self._survey.ranking(self.target)
        self.listener(Phase("repair"))
        for cause, test, among in self._steps(ranked, confirms):
            failure = cause == "backend" and self.trials.worst(test, self._kept).failure
            if failure and failure.fault:
                return self._refused(str(failure))
            kept = self.trials.fewest(test, among, self._kept, self._survey.multiply_adds.keys())
            if kept is None or kept >= self.target.convertible.keys():
                if self.trials.stopped:
                    raise BudgetSpent(self.trials.stopped)
                return self._none_found(test)
            self.causes |= dict.fromkeys(sorted(kept - self._kept), cause)
        nodes = [node for name, node in self.target.convertible.items() if name in self.causes]
        on_backend = "backend" in self.causes.values()
        changes = [change(group, self._why(group), self._without(group)) for group in groups(nodes)]
        plain = self.trials.largest(self._on_backend if on_backend else self._quickly, set())
        tolerance, share = self.trials.accuracy.tolerance, self._multiply_adds_kept()
        return Repair(
            self._converted(self._kept),
            changes,
            f"with every node converted, {in_words(plain)}" if nodes else "",
            [*[LITTLE_GAINED] * ((share or 0) > 0.5), *([] if confirms else self._caveats())],
            conversion=Conversion(
                self.precision,
                tolerance.rtol,
                tolerance.atol,
                tuple(node.name for node in nodes),
                len(self.target.convertible),
                share,
                self.trials.accuracy.average,
            ),
            stopped=self.trials.stopped,
        )

    def _steps(self, ranked: list[str], confirms: bool) -> Iterator[tuple[str, Test, list[str]]]:
        if (switches := self._switches) and switches.at_risk:
            peaks = {
                name: max(self._peaks.get(each, math.inf) for each in self._floats_of(name))
                for name in switches.at_risk
            }
            test = self._switched("range", HARMLESS, ", with only overflows simulated")
            anyway = self.trials.largest(test, peaks.keys()).excess  # from another reference, say
            test = replace(test, limit=min(anyway + HARMLESS, HEADROOM))
            yield "range", test, sorted(peaks, key=lambda name: -min(peaks[name], LARGEST))
        yield "error", self._quickly, ranked
        if switches:
            yield "error", replace(self._written, limit=CONFIRMED), ranked
        if confirms:
            yield "backend", self._on_backend, ranked

    @property
    def _kept(self) -> set[str]:
        return set(self.causes)

    @cached_property
    def _survey(self) -> Survey:
        def run(model: ModelProto) -> Iterator[Mapping[str, Value]]:
            accuracy, case = self.trials.accuracy, self._case(model)
            for example in self.trials.examples:
                outcome = accuracy.run(accuracy.simulator, case, example.case.feeds())
                yield from outcome.runs if isinstance(outcome, Outputs) else ()

        return survey(self.target, run)

    @cached_property
    def _peaks(self) -> dict[str, float]:
        weights = self.target.weights if isinstance(self.target, Halves) else {}
        store = self.trials.examples[0].case.store
        held = {n: float(np.abs(store.get(t)).max(initial=0)) for n, t in weights.items()}
        return self._survey.peaks | held

    @cached_property
    def _switches(self) -> Switches | None:
        if not isinstance(halves := self.target, Halves):
            return None
        large = {
            name
            for name in (halves.floats if halves.code == TensorProto.FLOAT16 else ())
            if self._peaks.get(name, math.inf)
            > (LARGEST if name in halves.weights else RANGE_LIMIT)
        }
        return Switches(halves, large)

    def _floats_of(self, name: str) -> list[str]:
        node, halves = self.target.convertible[name], self.target
        assert isinstance(halves, Halves)
        return [each for each in (*node.input, *node.output) if each in halves.floats]

    @cached_property
    def _quickly(self) -> Test:
        return self._switched("rounding", HEADROOM) if self._switches else self._written

    def _switched(self, name: str, limit: float, doing: str = "") -> Test:
        switches, range_only = self._switches, name == "range"
        assert switches is not None
        case = self._case(switches.model)

        def build(kept: Set[str]) -> tuple[Case, Mapping[str, Value]]:
            return case, switches.feeds(kept, range_only=range_only)

        return Test(f"{name} {case.digest}", self.trials.accuracy.simulator, limit, build, doing)

    @cached_property
    def _written(self) -> Test:
        def build(kept: Set[str]) -> tuple[Case, Mapping[str, Value]]:
            return rounding_faithfully(self._converted(kept)), {}

        name = f"written {self._converted(set()).digest}"
        doing = ", as written" * bool(self._switches)
        return Test(name, self.trials.accuracy.simulator, HEADROOM, build, doing)

    @cached_property
    def _on_backend(self) -> Test:
        backend = self.trials.accuracy.checker.sides.backend
        return Test(
            f"backend {self._written.name}",
            backend,
            CONFIRMED,
            lambda kept: (self._converted(kept), {}),
            f", on {backend.label}",
        )

    def _converted(self, kept: Set[str]) -> Case:
        return self._case(self.target.write(kept))

    def _case(self, model: ModelProto) -> Case:
        return Case(model, {}, self.trials.examples[0].case.store)

    def _why(self, group: Sequence[NodeProto]) -> str:
        causes = {self.causes[node.name] for node in group}
        if "range" in causes:
            return why_range(group, self._peaks)
        if "error" in causes:
            return why_error(group, self._survey, self.precision)
        if "backend" in causes:
            return (
                f"{self._on_backend.backend.label} needs it, though the CPU's simulation does not."
            )
        if "untried" in causes:
            return UNTRIED
        return "It was named with --keep."

    def _without(self, group: Sequence[NodeProto]) -> str:
        if self._why(group) == UNTRIED:
            return ""
        on_backend = all(self.causes[node.name] == "backend" for node in group)
        test = self._on_backend if on_backend else self._quickly
        return in_words(self.trials.worst(test, self._kept - {node.name for node in group}, 1.0))

    def _multiply_adds_kept(self) -> float | None:
        counts = self._survey.multiply_adds
        products = (n for n in walk.all_nodes(self.target.model) if walk.is_standard(n, *PRODUCTS))
        if not any(counts.values()) or any(node.name not in counts for node in products):
            return None
        converted = self.target.convertible.keys() - self._kept
        return sum(n for name, n in counts.items() if name not in converted) / sum(counts.values())

    def _caveats(self) -> list[str]:
        """Most users will try ONNX Runtime as it comes, whose CPU has few kernels for bfloat16."""
        if self.precision == "bfloat16":
            return []
        seen = self.trials.worst(self._on_backend, self._kept, 1.0)
        said = (
            f"The model is right, but not on ONNX Runtime's CPU with its optimizations on: "
            f"{in_words(seen)}. To have that backend confirm a repair, add --backend ort."
        )
        return [said] * bool(seen.failure)

    def _refused(self, said: str) -> NoRepair:
        return NoRepair(
            f"With {counted(len(self.causes), 'node')} kept the model is right, but "
            f"{self._on_backend.backend.label} cannot run it: {said}. Convert it without "
            "--backend, and give the result to `repair --backend`."
        )

    def _none_found(self, test: Test) -> NoRepair:
        every, tried = set(self.target.convertible), []
        for kept, words in ((set[str](), "Converting every node"), (every, "Converting none")):
            tried.append(f"{words}{test.doing}: {in_words(self.trials.largest(test, kept))}.")
        if self.trials.largest(test, every).excess > test.limit:
            return NoRepair(
                f"Even in float32, {test.backend.label} does not give the reference's outputs "
                "closely enough. Run `check` on the model, or widen --rtol and --atol.",
                tried,
            )
        tried.insert(1, "Converting runs of nodes, down to single ones.")
        return NoRepair(
            "No node can be converted and leave room for other inputs. Widen --rtol and --atol.",
            tried,
        )
