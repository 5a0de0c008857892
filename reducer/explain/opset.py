"""Tells whether the backend is only at fault in the opset that the model was exported for."""

from onnx import defs

from reducer.explain.experiments import Experiments, NotFound
from reducer.graph import walk
from reducer.graph.opsets import in_opset, opset_of
from reducer.oracle.compare import compare
from reducer.oracle.verdict import checker_complaint

MOST_NODES = 40
MOST_OPSETS = 3


def find_opset(experiments: Experiments) -> tuple[int, str]:
    """The first later opset in which the same computation is right."""
    case, checker = experiments.case, experiments.checker
    if experiments.brief or experiments.hangs or experiments.traits.own_inputs:
        raise NotFound("there are no runs left for it")
    if case.nodes > MOST_NODES or case.model.functions:
        raise NotFound("the case is too large, or has functions, which cannot be converted")
    expected, tolerances = checker.expected(case), checker.sides.tolerances.for_outputs(case)
    tried = []
    for opset in _redefinitions(experiments)[:MOST_OPSETS]:
        if (model := in_opset(case.model, opset)) is None:
            continue
        converted = case.with_model(model)
        same = checker.expected(converted)  # the converter has bugs too
        if checker_complaint(converted) or not same or same.keys() != expected.keys():
            continue
        if any(compare(value, same[name], tolerances[name]) for name, value in expected.items()):
            continue
        if (seen := experiments.check(converted)).obstacle:
            continue
        tried.append(opset)
        if not (seen.failure or seen.rounding):
            return opset, f"converted to opset {opset}, the case is right"
    raise NotFound(
        f"it also fails in opset {', '.join(map(str, tried))}"
        if tried
        else "the case could not be tried in a later opset that changes its operators"
    )


def _redefinitions(experiments: Experiments) -> list[int]:
    """The later opsets in which one of the case's operators gets other operands or attributes."""
    model = experiments.case.model
    now, found = opset_of(model), set()
    for operator in {n.op_type for n in walk.all_nodes(model) if n.domain in walk.STANDARD_DOMAINS}:
        for opset in range(now, defs.onnx_opset_version()) if defs.has(operator, now) else ():
            if _form(operator, opset) != _form(operator, opset + 1):
                found.add(opset + 1)
    return sorted(found)


def _form(operator: str, opset: int) -> object:
    schema = defs.get_schema(operator, opset)
    defaults = {name: each.default_value for name, each in schema.attributes.items()}
    return [each.name for each in schema.inputs], defaults
