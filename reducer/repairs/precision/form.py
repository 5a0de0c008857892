"""`repair --to` as a form: it chooses the precision's parts, and grades the written file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from onnx import TensorProto

from reducer.errors import InputError
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.element_types import declared_element_type
from reducer.graph.float16 import HALVES
from reducer.graph.opsets import opset_of
from reducer.inputs.sets import Example
from reducer.oracle.checker import Checker
from reducer.oracle.compare import Tolerance
from reducer.repairs.form import Grade, NoRepair, Repair
from reducer.repairs.precision.accuracy import Accuracy, in_words, rounding_faithfully
from reducer.repairs.precision.halves import Halves
from reducer.repairs.precision.keeping import Keeping
from reducer.repairs.precision.preparation import prepared, with_opset
from reducer.repairs.precision.quantized import PER_CHANNEL_OPSET, Quantized, quantized
from reducer.repairs.precision.trials import Trials
from reducer.repairs.untried import untried_bodies
from reducer.search.events import Listener, Phase
from reducer.search.user_edits import matching_nodes
from reducer.workers.backend import Backend
from reducer.workers.runner import Fault, Outputs

DEFAULT_TOLERANCES = {"float16": 0.03, "bfloat16": 0.3, "int8": 0.3}
"""As a share of an element's size, plus that of the output's median."""
AVERAGE_ERROR = 0.03
"""The worst of a million elements needs a wide tolerance, which most must come nowhere near."""
ONLY_INTEGERS = (
    "No output holds real numbers, so an error showed only where it changed an answer, and on "
    "other inputs some answers may change. Make the scores behind them an output too."
)
BFLOAT16_OPSETS = (13, 22)
"""The first brought bfloat16 to most operators, and the second to convolutions and the rest."""


@dataclass
class LowerPrecision:
    precision: str
    """"float16", "bfloat16" or "int8"."""
    checker: Checker
    original: Case
    listener: Listener
    keep: Sequence[str] = ()
    confirms: bool = False
    """The checker's backend was named, and must get the converted model right too."""
    _causes: dict[str, str] = field(default_factory=dict)
    """What earlier searches kept. A later one only adds to it."""

    def __post_init__(self) -> None:
        graph = self.original.model.graph
        for info in (*graph.input, *graph.output):
            if declared_element_type(info.type) in HALVES:
                raise InputError(f"--to takes a float32 model, but {info.name!r} has 16 bits.")

    @property
    def goal(self) -> str:
        return f"in {self.precision}" + f" on {self.checker.sides.backend.label}" * self.confirms

    def search(self, examples: Sequence[Example]) -> Repair | NoRepair:
        self.listener(Phase("rank"))
        usable = [each for each in examples if not self._accuracy.obstacle(each)]
        obstacles = [
            f"On {each.origin}, {self._accuracy.obstacle(each)}."
            for each in examples
            if each not in usable and not (usable and each.generated)
        ]
        if not usable:
            raise InputError(f"There is nothing to compare with. {obstacles[0]} Check --inputs.")
        target = self._quantized(usable) if self.precision == "int8" else self._halves
        if isinstance(target, Fault):
            return NoRepair(f"ONNX Runtime's quantizer failed on the model: {target.headline}")
        if not target.convertible:
            said = f"The model has no node in float32 that can become {self.precision}."
            raise InputError(" ".join([said, *target.left_out()]))
        asked = matching_nodes(Case(target.model, {}, self.original.store), self.keep)
        self._causes |= {name: "asked" for name in target.convertible if name in asked}
        if asked >= target.convertible.keys():
            raise InputError("--keep names every node, which leaves nothing to convert.")
        self._causes = {name: why for name, why in self._causes.items() if why != "untried"}
        for _, body in untried_bodies(target.model, self.checker, usable):
            names = (node.name for node in walk.nested_nodes(body.node))
            self._causes = {n: "untried" for n in names if n in target.convertible} | self._causes
        if self._causes.keys() >= target.convertible.keys():
            raise InputError("The inputs run no node that is left to convert. Check --inputs.")
        trials = Trials(self._accuracy, usable, self.listener)
        with self.checker.budget.limited(None):
            keeping = Keeping(self.precision, target, trials, self.listener, self._causes)
            found = keeping.search(confirms=self.confirms)
        before, after = opset_of(self.original.model), opset_of(target.model)
        notes = [f"The opset was raised from {before} to {after}, for {self.precision}."]
        notes = [*notes * (before != after), *(f"{each} It was passed over." for each in obstacles)]
        return replace(found, notes=[*notes, *self._remarks(target), *found.notes])

    def grade(self, checker: Checker, example: Example, repaired: Case) -> Grade | None:
        if self._accuracy.obstacle(example):
            return None
        fresh = replace(self._accuracy, checker=checker)  # it keeps what the original gave
        backend = checker.sides.backend
        grade = _graded(fresh, fresh.simulator, rounding_faithfully(repaired), example)
        if self.confirms and grade.passed:
            there = _graded(fresh, backend, repaired, example)
            if there.excess > grade.excess:
                return replace(there, summary=f"on {backend.label}, {there.summary}")
        return grade

    @cached_property
    def _accuracy(self) -> Accuracy:
        if (rules := self.checker.sides.tolerances).are_given:
            return Accuracy(self.checker, next(iter(rules.for_outputs(self.original).values())))
        return Accuracy(self.checker, Tolerance(DEFAULT_TOLERANCES[self.precision]), AVERAGE_ERROR)

    @cached_property
    def _halves(self) -> Halves:
        model, store = prepared(self.original.model), self.original.store
        if self.precision == "float16":
            return Halves(model, TensorProto.FLOAT16, store)
        models = (model, *(with_opset(model, version) for version in BFLOAT16_OPSETS))
        choices = (Halves(each, TensorProto.BFLOAT16, store) for each in models)
        return min(choices, key=lambda each: len(each.unconvertible))

    def _quantized(self, examples: Sequence[Example]) -> Quantized | Fault:
        model = with_opset(prepared(self.original.model), PER_CHANNEL_OPSET)
        return quantized(self._accuracy, Case(model, {}, self.original.store), examples)

    def _remarks(self, target: Halves | Quantized) -> list[str]:
        original = self.original.model
        listed = original.ir_version > 3 and original.graph.input != target.model.graph.input
        types = {declared_element_type(info.type) for info in original.graph.output}
        only_integers = types.isdisjoint((0, TensorProto.FLOAT, TensorProto.DOUBLE))  # 0: unknown
        return [
            *["The model's local functions were inlined."] * bool(original.functions),
            *["Large weights are no longer listed as inputs, so none can be fed."] * listed,
            *target.left_out(),
            *[ONLY_INTEGERS] * only_integers,
        ]


def _graded(accuracy: Accuracy, backend: Backend, case: Case, example: Example) -> Grade:
    outcome = accuracy.run(backend, case, example.case.feeds())
    seen = accuracy.judge(example, outcome)
    if seen.failure or not isinstance(outcome, Outputs):
        return Grade(False, in_words(seen), seen.excess)
    return Grade(True, accuracy.plainly(example, outcome), seen.excess)
