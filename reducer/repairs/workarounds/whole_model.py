"""Changes that are made to a model as a whole."""

from collections.abc import Iterator, Mapping
from functools import partial

from reducer.files.models.structure import name_nodes
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.loops import Evaluate
from reducer.graph.open_sizes import open_axes
from reducer.graph.opsets import in_opset, opset_of
from reducer.graph.types import with_functions_inlined
from reducer.repairs.workarounds.any_operator import FOLDED_IF_SMALL
from reducer.repairs.workarounds.change import Change, Changed, rewritten

_OPSETS = (17, 21, 13)  # those that exporters write most, and so backends test most


def _inlined(case: Case, evaluate: Evaluate) -> Changed | None:
    if (model := with_functions_inlined(case.model)) is case.model:
        return None
    name_nodes(list(walk.all_nodes(model)))
    return Changed(case.with_model(model))


def _folded(case: Case, evaluate: Evaluate) -> Changed | None:
    return rewritten(case, evaluate, FOLDED_IF_SMALL, lambda site: True)


INLINED = Change("The model's local functions are inlined", _inlined)
CONSTANTS_FOLDED = Change("Shapes and other small constants are computed beforehand", _folded)


def other_opsets(case: Case) -> Iterator[Change]:
    for version in _OPSETS:
        yield Change(f"The model is converted to opset {version}", partial(_converted, version))


def _converted(version: int, case: Case, evaluate: Evaluate) -> Changed | None:
    if opset_of(case.model) == version or (model := in_opset(case.model, version)) is None:
        return None
    name_nodes(list(walk.all_nodes(model)))
    return Changed(case.with_model(model))


def fixed_sizes(sizes: Mapping[str, int]) -> Iterator[Change]:
    """Each size alone, and then all of them."""
    singles = [{name: size} for name, size in sizes.items()]
    for chosen in (*singles, *[sizes] * (len(sizes) > 1)):
        shown = ", ".join(f"{name} = {size}" for name, size in chosen.items())
        yield Change(f"The inputs' sizes are fixed at {shown}", partial(_fixed, chosen))


def _fixed(sizes: Mapping[str, int], case: Case, evaluate: Evaluate) -> Changed | None:
    model = case.copy_model()
    inputs = {info.name: info.type.tensor_type.shape.dim for info in model.graph.input}
    fixed = [(inputs[i][axis], name) for i, axis, name in open_axes(model) if name in sizes]
    if not fixed:
        return None
    for info in (*model.graph.output, *model.graph.value_info):
        fixed += [(d, d.dim_param) for d in info.type.tensor_type.shape.dim if d.dim_param in sizes]
    for dim, name in fixed:
        dim.dim_value = sizes[name]
    static = case.with_model(model)
    return Changed((_folded(static, evaluate) or Changed(static)).case)
