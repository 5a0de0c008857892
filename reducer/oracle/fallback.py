"""A node that a backend leaves to the CPU says nothing of the device that is under test."""

from collections import defaultdict

from reducer.errors import InputError
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.oracle.failure import Failure, Observation
from reducer.workers.runner import Fallback

MOST_NAMED = 8
NOT_TESTED = "The device's own kernels are not tested on these."


class DeviceUnused(InputError):
    """The model is sound, but says nothing of the device."""


def require_device_used(label: str, case: Case, fallback: Fallback | None) -> None:
    """For the user's model."""
    if fallback and fallback.device_unused:
        left = _described(case, fallback.nodes) or "it all to the CPU"
        raise DeviceUnused(
            f"No node of this model ran on the device, so nothing was tested: {label} leaves "
            f"{left}. A provider takes only the operators and types that it has kernels for."
        )


def fallback_notes(label: str, case: Case, fallback: Fallback | None) -> list[str]:
    if not (fallback and fallback.nodes):
        return []
    left = _described(case, fallback.nodes)
    return [f"{label} leaves {left}. {NOT_TESTED}"]


def moved_off_device(kept: Failure, seen: Observation) -> str:
    """Why `seen` cannot tell of the failure, as its nodes ran elsewhere. Empty if it can."""
    before, now = kept.fallback, seen.fallback
    if now is None or (before and before.device_unused):
        return ""
    # A crash does not tell where its nodes were.
    moved = [
        name for name, place in now.nodes.items() if before and before.nodes.get(name) != place
    ]
    if seen.failure and not (moved and now.device_unused):
        return ""  # The device fails still, or the failure was the CPU's from the start.
    if moved:
        return f"{moved[0]} now runs on {now.nodes[moved[0]]}"
    return "no node runs on the device any more" if now.device_unused else ""


def _described(case: Case, places: dict[str, str]) -> str:
    operators = {node.name: node.op_type for node in walk.all_nodes(case.model)}
    by_place = defaultdict(list)
    for name, place in places.items():
        operator = operators.get(name, "")
        by_place[place].append(name if operator in name else f"{name} ({operator})")

    def listed(names: list[str]) -> str:
        more = len(names) - MOST_NAMED
        return ", ".join(names[:MOST_NAMED]) + f" and {more:,} more" * (more > 0)

    return ", and ".join(f"{listed(names)} to {place}" for place, names in by_place.items())
