"""Measures each place of an alignment: its own error, and what that does to the outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reducer.align.alignment import Alignment, with_values_fed
from reducer.align.effects import Swap, effects_of
from reducer.align.likeness import NEGLIGIBLE, is_numeric, relative_error
from reducer.align.matcher import SAME, passes_values_on
from reducer.align.regions import RegionFinder, Regions
from reducer.graph.dtypes import is_float
from reducer.graph.operands import structural_operands
from reducer.graph.store import Array
from reducer.graph.types import type_of
from reducer.oracle.checker import Checker
from reducer.workers.runner import Outputs

FLOAT16_STEP = 2.0**-10
MEASURED_BYTES = 3e10  # that the runs which measure effects may pass through in all
FEWEST_MEASURED, MOST_MEASURED = 32, 512


@dataclass(frozen=True)
class Measured:
    regions: Regions
    error: float
    """The `relative_error` of the second region's result, where both get the same inputs."""
    effect: float | None = None
    """That of the first model's outputs, if it is given this one result."""


def measure_places(
    checker: Checker, alignment: Alignment, outputs: Sequence[str]
) -> list[Measured]:
    """Those that have an error of their own, the largest effect first."""
    before, finder = alignment.known.recording, RegionFinder(alignment)
    assert before is not None
    found: list[tuple[Measured, Swap]] = []
    for tensor, own in own_values(checker, alignment).items():
        match = alignment.matches[tensor]
        right = alignment.known.values[match.partner]
        value = match.layout.undone(own, right)
        if (error := relative_error(right, value)) > NEGLIGIBLE:
            regions = finder.ending_at(tensor)
            # Such a place shows only how its operand was rounded on the way in.
            nodes = map(alignment.recording.flow.nodes.__getitem__, regions.after.nodes)
            is_echo = all(map(passes_values_on, nodes)) and tensor not in alignment.parted
            narrowed = any(each == np.float16 for each in (own.dtype, *_input_types(regions)))
            if not (is_echo and error <= (FLOAT16_STEP if narrowed else SAME)):
                found.append((Measured(regions, error), Swap(match.partner, value)))
    found.sort(key=lambda each: -each[0].error)
    size = before.case.bytes + sum(each.nbytes for each in alignment.known.values.values())
    most = int(np.clip(MEASURED_BYTES / size, FEWEST_MEASURED, MOST_MEASURED))
    effects = effects_of(checker, before, outputs, [swap for _, swap in found[:most]])
    places = [place for place, _ in found]
    places[:most] = (replace(p, effect=e) for p, e in zip(places, effects, strict=False))
    return sorted(places, key=lambda place: -(place.effect or 0.0))


def own_values(checker: Checker, alignment: Alignment) -> Mapping[str, Array]:
    """What the backend makes of each matched tensor, when the others have their partners' values.

    Where it cannot run that, these are the values that the recorder gave on the way.
    """
    recording, own = alignment.recording, alignment.own
    flow = recording.flow
    shapes = {name for node in flow.nodes.values() for name in structural_operands(node)}

    def may_be_off(name: str) -> bool:
        inexact = is_float(own[name].dtype) or alignment.matches[name].layout.quantization
        return name in alignment.parted or bool(inexact and name not in shapes)

    made = [name for name in own if may_be_off(name)]
    given = {name: recording.value(name) for name in made if name in flow.consumers}
    case = with_values_fed(recording.case, given)
    model = case.copy_model()
    del model.graph.output[:]
    for name in made:
        model.graph.output.add(name=name, type=type_of(own[name]))
    outcome = checker.run(checker.sides.backend, case.with_model(model)) if made else None
    values = outcome.runs[0] if isinstance(outcome, Outputs) else {}
    return {n: np.asarray(values[n]) if is_numeric(values.get(n)) else own[n] for n in made}


def _input_types(regions: Regions) -> set[object]:
    after = regions.after
    return {getattr(after.recording.value(name), "dtype", None) for name in after.inputs}
