"""A change to a model, which can be made to a small case and to the whole alike."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from onnx import GraphProto, ModelProto, NodeProto

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.loops import Evaluate
from reducer.repairs.workarounds.builder import Builder, Rewrite
from reducer.repairs.workarounds.pattern import pattern_around
from reducer.repairs.workarounds.sites import Declined, Site, sites_of


@dataclass(frozen=True)
class Changed:
    case: Case
    nodes: tuple[str, ...] = ()
    """Those that were rewritten. Empty where the model was changed as a whole."""


@dataclass(frozen=True)
class Change:
    summary: str
    """A sentence without its full stop."""
    apply: Callable[[Case, Evaluate], Changed | None] = field(repr=False)
    """Gives None for a case in which it has nothing to do. The inputs play no part."""


def wherever_like(example: Site, rewrite: Rewrite) -> Change:
    """Rewrites this node, and every other with the same surroundings."""
    pattern, name, operator = pattern_around(example), example.node.name, example.node.op_type

    def chosen(site: Site) -> bool:
        """A reduction may have rewired the example, and its surroundings are then not its own."""
        return pattern.matches(site) or (site.node.name, site.node.op_type) == (name, operator)

    return Change(
        f"{operator} {rewrite.how}",
        lambda case, evaluate: rewritten(case, evaluate, rewrite, chosen),
    )


def rewritten(
    case: Case, evaluate: Evaluate, rewrite: Rewrite, chosen: Callable[[Site], bool]
) -> Changed | None:
    taken, replacements = walk.tensor_names(case.model) | case.node_names, {}
    for name, site in sites_of(case, evaluate).items():
        if rewrite.suits(site.node) and chosen(site):
            builder = Builder(site, case, evaluate, taken)
            try:
                replacements[name] = builder.replacement(rewrite.build(builder))
            except Declined:
                continue
    if not replacements:
        return None
    model, changed = case.copy_model(), tuple(replacements)
    for graph in walk.all_graphs(model):  # it enters a graph's bodies after they were replaced
        if any(node.name in replacements for node in graph.node):
            nodes = [new for old in graph.node for new in replacements.pop(old.name, [old])]
            del graph.node[:]
            graph.node.extend(nodes)
    _drop_orphans(model, _used(case.model))
    return Changed(case.with_model(model), changed)


def _used(model: ModelProto) -> set[str]:
    ends = (info.name for graph in walk.all_graphs(model) for info in (*graph.input, *graph.output))
    return {name for node in walk.all_nodes(model) for name in node.input}.union(ends)


def _drop_orphans(model: ModelProto, used_before: set[str]) -> None:
    """Removes what only the replaced nodes had needed. What was unused before is the user's."""

    def is_orphan(node: NodeProto) -> bool:
        return not orphans.isdisjoint(node.output) and used.isdisjoint(walk.writes(node))

    while orphans := used_before - (used := _used(model)):
        used_before = used
        for graph in walk.all_graphs(model):
            walk.remove(graph.node, is_orphan)
            walk.remove(graph.initializer, lambda tensor: tensor.name in orphans)
    for graph in walk.all_graphs(model):
        _drop_stale_types(graph)


def _drop_stale_types(graph: GraphProto) -> None:
    defined = walk.defined_in(graph)
    walk.remove(graph.value_info, lambda info: info.name not in defined)


def all_of(changes: Iterable[Change], case: Case, evaluate: Evaluate) -> list[Changed]:
    """What each change in turn makes of the case. One with nothing to do leaves it as it is."""
    steps = []
    for change in changes:
        steps.append(change.apply(case, evaluate) or Changed(case))
        case = steps[-1].case
    return steps
