"""Holds a run on an earlier result to the outputs that were stored with it.

Today's reference may have the bug itself, or be the very backend under test. Two sides that agree
then say nothing about a fix.
"""

from collections.abc import Mapping
from typing import Any

from onnx import ModelProto

from reducer.errors import InputError
from reducer.files.source import Source
from reducer.graph.case import Case
from reducer.graph.store import Value
from reducer.inputs.sets import read_data_set
from reducer.oracle.checker import Checker
from reducer.oracle.compare import compare
from reducer.report.reproducer import DATA_SET
from reducer.workers.backend import Backend
from reducer.workers.in_process import Function
from reducer.workers.runner import Outputs


def hold_to_stored_outputs(
    checker: Checker, source: Source, case: Case, *, to_reduce: bool
) -> tuple[Checker, list[str]]:
    """Where the reference does not give them, they take its place, and there is a note."""
    sides, store = checker.sides, case.store
    handles = read_data_set(source.path.parent / DATA_SET, case.model.graph.output, "output", store)
    stored = {name: store.get_value(handle) for name, handle in handles.items()}
    today, tolerances = checker.reference_outcome(case), sides.tolerances.for_outputs(case)
    if isinstance(today, Outputs) and not any(
        compare(value, today.runs[0][name], tolerances[name]) for name, value in stored.items()
    ):
        return checker, []
    assert sides.reference is not None
    finding = f"The reference {sides.reference.label} does not give the result's stored outputs"
    if to_reduce:
        raise InputError(
            f"{finding}, so it cannot judge smaller models. Name the one that made the result, "
            "or any that you trust, with --reference."
        )

    def stored_outputs(model: ModelProto, feeds: Mapping[str, Any]) -> dict[str, Value]:
        if any(info.name not in stored for info in model.graph.output):
            raise NotImplementedError("only the result's own outputs are stored")
        return stored

    # They answer for these inputs alone, so they cannot show how rounding spreads.
    checker = checker.with_sides(reference=Backend(Function(stored_outputs)), accept_rounding=True)
    return checker, [f"{finding}, so the backend is compared with those."]
