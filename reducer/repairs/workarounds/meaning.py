"""Holds a changed model to what the reference makes of the model before the change."""

from reducer.graph.case import Case
from reducer.oracle.checker import Checker
from reducer.oracle.defined import without_free_choices
from reducer.oracle.hazards import undefined_behaviour
from reducer.workers.backend import Backend
from reducer.workers.runner import Fault


def departure(checker: Checker, backend: Backend, original: Case, changed: Case) -> str:
    """How `changed`, run on `backend`, fails to give the outputs of `original`. Empty if it does.

    It is the original's rounding that is allowed for. A change can add steps, such as Round or
    Equal, under whose own noise any difference would pass.
    """
    before, after = (_settled(checker, each) for each in (original, changed))
    if before is None or not checker.expected(before):
        return ""
    if after is None or after.inputs.keys() != before.inputs.keys():
        return "its random numbers cannot be set to the original's"
    after = after if before is original else before.with_model(after.model)
    if backend == checker.sides.reference:
        outcome = checker.reference_outcome(after)
        if isinstance(outcome, Fault):
            return f"the reference cannot run it ({outcome})"
        values = checker.expected(after)
    else:
        run = next(checker.runs(after))
        if run.fault:
            return str(run.fault)
        values = run.values
    wrong = checker.wrong_among(before, values)
    return next((f"{name} is not the original's: {how.summary}" for name, how in wrong.items()), "")


def is_undefined(checker: Checker, case: Case) -> bool:
    """Whether these inputs bring a node to what ONNX leaves open, so that any answer is right."""
    return bool(undefined_behaviour(checker.recorder.record(case), checker.recorder.evaluate))


def _settled(checker: Checker, case: Case) -> Case | None:
    """None if all that it computes is random."""
    defined = without_free_choices(case, checker.recorder)
    return defined.case if defined else case
