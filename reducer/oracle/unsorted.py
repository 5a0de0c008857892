"""TopK with `sorted=0` may return its results in any order, so they are judged in a set one."""

from onnx import NodeProto, helper

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.scopes import Scope, scopes_of


def unsorted_nodes(case: Case) -> list[str]:
    return [node.name for node in walk.all_nodes(case.model) if _is_unsorted(node)]


def sorting(case: Case) -> Case:
    """The case in which every TopK sorts."""
    model = case.copy_model()
    for node in filter(_is_unsorted, walk.all_nodes(model)):
        del node.attribute[[each.name for each in node.attribute].index("sorted")]
    return case.with_model(model)


def sorted_afterwards(case: Case) -> Case:
    """The case in which each unsorted TopK stays, and two more nodes order its results by index."""
    model = case.copy_model()
    tensors, names = walk.tensor_names(model), set(case.node_names)
    for scope in reversed(list(scopes_of(model))):
        for node in [each for each in scope.nodes if _is_unsorted(each)]:
            values, indices = (name or walk.fresh_name("unused", tensors) for name in node.output)
            kept = NodeProto()
            kept.CopyFrom(node)
            kept.output[:] = [walk.fresh_name(f"{n}_unsorted", tensors) for n in (values, indices)]
            order = walk.fresh_name(f"{indices}_order", tensors)
            sort = helper.make_node(
                "TopK", [kept.output[1], node.input[1]], [indices, order], largest=0
            )
            gather = helper.make_node("GatherElements", [kept.output[0], order], [values])
            axis = [each for each in node.attribute if each.name == "axis"]
            for added in (sort, gather):
                added.name = walk.fresh_name(f"{added.op_type}_in_order", names)
                added.attribute.extend(axis or [helper.make_attribute("axis", -1)])
            scope.replace(node.name, [kept, sort, gather])
    return case.with_model(model)


def showing_order(case: Case) -> list[str]:
    """The unsorted nodes whose results are used other than as `sorted_afterwards` uses them."""
    return [
        node.name
        for scope in scopes_of(case.model)
        for node in scope.nodes
        if _is_unsorted(node) and _shows_order(scope, node)
    ]


def _shows_order(scope: Scope, node: NodeProto) -> bool:
    values, indices = node.output
    along = [each for each in scope.nodes if _axis(each) == _axis(node)]
    sorts = [each for each in along if each.op_type == "TopK" and each.input[0] == indices]
    orders = {sort.output[1] for sort in sorts}
    gathers = [
        each
        for each in along
        if each.op_type == "GatherElements" and each.input[0] == values and each.input[1] in orders
    ]
    others = (each for each in scope.nodes if each not in sorts and each not in gathers)
    used = {name for each in others for name in walk.reads(each)}.union(scope.outputs)
    return not used.isdisjoint({values, indices, *orders})


def _axis(node: NodeProto) -> int:
    default = -1 if node.op_type == "TopK" else 0
    return next((int(each.i) for each in node.attribute if each.name == "axis"), default)


def _is_unsorted(node: NodeProto) -> bool:
    """In a function, a setting that the call gives reads as 0, so it is taken to be that."""
    return walk.is_standard(node, "TopK") and any(
        each.name == "sorted" and not each.i for each in node.attribute
    )
