"""What a pass checks before it spends a compile on a candidate."""

from collections.abc import Mapping

import numpy as np

from reducer.graph.case import Case
from reducer.graph.loops import endless_loops
from reducer.graph.store import Value
from reducer.graph.surgery import rewrite
from reducer.graph.types import is_dynamic, retype
from reducer.run_cache import run_cache
from reducer.search.proposal import Scene

FINE_NODES = 48


def is_small(scene: Scene) -> bool:
    """Whether an edit per tensor or attribute is affordable. Each costs a compile of the whole
    case, so one that is stuck at a large size gets only the edits that change many at once."""
    return scene.case.nodes <= FINE_NODES


def still_ends(scene: Scene, candidate: Case) -> bool:
    """An edit that makes a Loop endless would cost the reference its whole time limit."""
    endless = endless_loops(candidate, scene.evaluate)
    return not endless or endless <= _endless(scene)


def values_of(scene: Scene, candidate: Case) -> Mapping[str, Value] | None:
    """The candidate's tensors, or None if it cannot run or one of them has become empty.

    Where the current case cannot run either, a refusal says nothing, and the answer is empty.
    """
    if not still_ends(scene, candidate):
        return None
    values = scene.evaluate(candidate)
    if values is None:
        return None if _runs(scene) else {}
    before = scene.recording.computed
    emptied = any(
        _is_empty(values[name]) and not _is_empty(before[name]) for name in values if name in before
    )
    return None if emptied else values


def _is_empty(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.size == 0


def settle(scene: Scene, draft: Case) -> Case | None:
    """Clean up an edit whose outputs may have changed shape; None if it is not worth a compile."""
    candidate = rewrite(draft)
    if candidate is None or not scene.pinned & scene.case.node_names <= candidate.node_names:
        return None
    values = values_of(scene, candidate)
    if values is None:
        return None
    dynamic = {info.name for info in scene.case.model.graph.output if is_dynamic(info.type)}
    known = {name: values[name] for name in set(candidate.output_names) - dynamic if name in values}
    typed = candidate.copy_model()
    return candidate.with_model(typed) if retype(typed, known) else None


@run_cache(1)
def _runs(scene: Scene) -> bool:
    return scene.evaluate(scene.case) is not None


@run_cache(1)
def _endless(scene: Scene) -> set[str]:
    return endless_loops(scene.case, scene.evaluate)
