"""The top-level graph: who feeds whom, ancestors and distances.

networkx takes longer to import than most searches take to find their few nodes. So the walks
straight upstream need only the tables here, and it is loaded for the rest when they are asked for.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from onnx import GraphProto, NodeProto

from reducer.graph import walk

if TYPE_CHECKING:
    import networkx as nx


class Dataflow:
    """Nodes go by name. A tensor that a body captures is an edge like any other."""

    def __init__(self, graph: GraphProto) -> None:
        self.nodes: dict[str, NodeProto] = {node.name: node for node in graph.node}
        self.position = {name: index for index, name in enumerate(self.nodes)}
        self.reads = {name: walk.reads(node) for name, node in self.nodes.items()}
        self.writes = {name: walk.writes(node) for name, node in self.nodes.items()}
        self.producer = {tensor: name for name, made in self.writes.items() for tensor in made}
        self.consumers: dict[str, list[str]] = {}
        for name, tensors in self.reads.items():
            for tensor in dict.fromkeys(tensors):
                self.consumers.setdefault(tensor, []).append(name)

    @cached_property
    def operations(self) -> list[str]:
        """The nodes that a cut chooses among. A Constant just follows its consumers."""
        return [
            name
            for name, node in self.nodes.items()
            if not (walk.is_constant(node) and node.output[0] in self.consumers)
        ]

    @cached_property
    def digraph(self) -> "nx.DiGraph[str]":
        """The operations, with an edge from each producer to its consumers."""
        import networkx as nx

        digraph: nx.DiGraph[str] = nx.DiGraph()
        digraph.add_nodes_from(self.operations)
        digraph.add_edges_from(
            (source, name) for name in self.operations for source in self.feeders(name)
        )
        return digraph

    @cached_property
    def clustered(self) -> list[str]:
        """The operations in an order that keeps each branch together, however they were listed."""
        import networkx as nx

        upstream = self.digraph.reverse()
        sinks = [name for name, readers in self.digraph.out_degree if not readers]
        upstream.add_edges_from(("", name) for name in sinks)  # no node has the empty name
        return list(nx.dfs_postorder_nodes(upstream, ""))[:-1] if sinks else []

    def latest_order(self, names: Iterable[str]) -> list[str]:
        """These nodes, each as late as its consumers among them allow: next to its use."""
        depth = dict.fromkeys(self.in_order(names), 0)
        for name in reversed(depth):
            for source in depth.keys() & self.feeders(name):
                depth[source] = max(depth[source], depth[name] + 1)
        return sorted(depth, key=lambda name: -depth[name])

    def feeders(self, name: str) -> list[str]:
        """The operations whose results a node reads."""
        sources = (self.producer.get(tensor) for tensor in self.reads[name])
        return [each for each in sources if each and not walk.is_constant(self.nodes[each])]

    def in_order(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=self.position.__getitem__)

    def cone(
        self, tensors: Iterable[str], stop_at: Callable[[str], bool] = lambda tensor: False
    ) -> set[str]:
        """The nodes that compute these tensors, not looking behind an operand to `stop_at`."""
        found: set[str] = set()
        pending = list(tensors)
        while pending:
            name = self.producer.get(pending.pop())
            if name is not None and name not in found:
                found.add(name)
                pending += [tensor for tensor in self.reads[name] if not stop_at(tensor)]
        return found

    def generations(self, start: Iterable[str]) -> Iterator[list[str]]:
        """These nodes, then the operations that feed them, then those that feed those..."""
        layer, seen = set(start), set[str]()
        while layer:
            yield self.in_order(layer)
            seen |= layer
            layer = {source for name in layer for source in self.feeders(name)} - seen

    def by_distance(self, start: Iterable[str]) -> Iterator[list[str]]:
        """Layers of operations ever further from `start`, in any direction."""
        import networkx as nx

        view = self.digraph.to_undirected(as_view=True)
        for layer in nx.bfs_layers(view, [name for name in start if name in view]):
            yield self.in_order(layer)

    def components(self) -> list[list[str]]:
        """The unconnected parts, each in graph order."""
        import networkx as nx

        return [self.in_order(part) for part in nx.weakly_connected_components(self.digraph)]
