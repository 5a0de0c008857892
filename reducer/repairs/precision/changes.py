"""Tells the kept nodes as a few changes: each connected group, and why it is needed."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import networkx as nx
from onnx import NodeProto

from reducer.graph import walk
from reducer.graph.float16 import LARGEST, SMALLEST
from reducer.repairs.precision.survey import Survey
from reducer.report.repair import Change
from reducer.report.spelling import counted

LONGEST_LIST = 60


def change(group: Sequence[NodeProto], why: str, without: str) -> Change:
    return Change(_summary(group), tuple(node.name for node in group), why, without)


def why_range(group: Sequence[NodeProto], peaks: Mapping[str, float]) -> str:
    touched = [
        (peaks[name], node.name, verb)
        for node in group
        for verb, names in (("gives", node.output), ("reads", node.input))
        for name in names
        if name in peaks
    ]
    if not touched:
        return f"A value in this body comes near or beyond float16's largest, {LARGEST:,.0f}."
    peak, node, verb = max(touched, key=lambda each: (math.isfinite(each[0]), each[0]))
    margin = ", which leaves too little room for other inputs" * (peak <= LARGEST)
    return f"{node} {verb} values up to {peak:.3g}, and float16 ends at {LARGEST:,.0f}{margin}."


def why_error(group: Sequence[NodeProto], survey: Survey, precision: str) -> str:
    measured = [node for node in group if node.name in survey.errors]
    if not measured:
        return f"The outputs depend on digits that {precision} would lose here."
    for node in measured if precision == "float16" else ():
        if 0 < (peak := survey.peaks.get(node.output[0], 0)) < SMALLEST:
            return (
                f"{node.name} gives values of at most {peak:.2g}, and float16 loses its digits "
                f"below {SMALLEST:.0g}."
            )
    node = max(measured, key=lambda node: survey.errors[node.name])
    error = float(f"{100 * survey.errors[node.name]:.2g}")
    return f"In {precision}, the results of {node.name} change by {error:g}% on average."


def _summary(group: Sequence[NodeProto]) -> str:
    if len(group) == 1:
        return f"Kept {group[0].name} in float32."
    if len(names := ", ".join(node.name for node in group[:-1])) <= LONGEST_LIST:
        return f"Kept {names} and {group[-1].name} in float32."
    kinds = ", ".join(f"{n} {op}" for op, n in Counter(n.op_type for n in group).most_common())
    span = f"from {group[0].name} to {group[-1].name}"
    return f"Kept {counted(len(group), 'node')} in float32, {span} ({kinds})."


def groups(nodes: Sequence[NodeProto]) -> list[list[NodeProto]]:
    makers = {name: at for at, node in enumerate(nodes) for name in walk.writes(node)}
    graph: nx.Graph[int] = nx.empty_graph(len(nodes))
    for at, node in enumerate(nodes):
        graph.add_edges_from((makers[name], at) for name in node.input if name in makers)
    return [
        [nodes[at] for at in part] for part in sorted(map(sorted, nx.connected_components(graph)))
    ]
