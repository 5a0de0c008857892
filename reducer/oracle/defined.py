"""Rewrites a case so that every backend that is right must give the same outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

from reducer.graph import walk
from reducer.graph.body_runs import branch_taken, without_call
from reducer.graph.case import Case
from reducer.graph.cut import CutStyle, cut, drop_unused_functions
from reducer.graph.inline import inline_branch
from reducer.graph.scopes import function_of
from reducer.oracle.failure import Failure
from reducer.oracle.hazard_rules import MAY_TRAP
from reducer.oracle.hazards import find_hazards
from reducer.oracle.randomness import freeze_draws
from reducer.oracle.recorder import Recorder
from reducer.oracle.unsorted import sorted_afterwards, sorting, unsorted_nodes

_MOST_RUNS = 2000  # of bodies and functions: this is asked once for a set of inputs that fails
_DEEPEST = 4


@dataclass(frozen=True)
class Defined:
    case: Case | None
    """What to judge in the model's place, if anything is left."""
    notes: tuple[str, ...]
    plainer: Case | None = None
    """Has no nodes of ours, so it is the better one to reduce where both fail."""


def without_free_choices(case: Case, recorder: Recorder) -> Defined | None:
    """Settles what is open whatever the inputs: random draws and orders. None if nothing is."""
    frozen, drawing = freeze_draws(case, recorder)
    notes = []
    if drawing:
        notes.append(
            f"The model draws random numbers at {_some(drawing)}: they are frozen as inputs."
        )
    if frozen and (unsorted := unsorted_nodes(frozen)):
        notes.append(
            f"With sorted=0, {_some(unsorted)} may give its results in any order, so they are "
            "compared in a fixed one."
        )
        return Defined(sorted_afterwards(frozen), tuple(notes), sorting(frozen))
    return Defined(frozen, tuple(notes)) if drawing else None


def without_hazards(case: Case, failure: Failure, recorder: Recorder) -> Defined | None:
    """Feeds the reference's result for each node that is undefined on these inputs.

    None if no such node can explain the failure.
    """
    fault = failure.fault
    if fault and (fault.unsupported or fault.stage != "run" or fault.kind in ("hang", "check")):
        return None
    recording = recorder.record(case)
    behind = None if fault else recording.flow.cone(failure.outputs)
    hazards = find_hazards(recording, recorder.evaluate, _MOST_RUNS, behind)
    hazards = [each for each in hazards if not fault or each.what in MAY_TRAP]
    if not hazards:
        return None
    note = (
        f"These inputs bring {hazards[0].node} to {hazards[0].what}, which ONNX leaves undefined, "
        f"so {_some(list(dict.fromkeys(each.node for each in hazards)))} could not be judged."
    )
    for _ in range(_DEEPEST):  # so that the other nodes of a branch or function are still judged
        opened = case
        for name in dict.fromkeys(each.owner for each in hazards):
            node = recording.flow.nodes[name]
            if function_of(case.model, node):
                opened = without_call(opened, name)
            elif walk.is_standard(node, "If"):
                model = inline_branch(opened, name, branch_taken(recording, node) or 0)
                drop_unused_functions(model)
                opened = opened.with_model(model)
        if opened is case or (again := recorder.record(opened)).made_up:
            break
        case, recording = opened, again
        hazards = find_hazards(recording, recorder.evaluate, _MOST_RUNS)
    owners = {each.owner for each in hazards}
    rest = cut(recording, set(recording.flow.operations) - owners, CutStyle(unknown_sizes=True))
    return Defined(rest, (note,))


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
