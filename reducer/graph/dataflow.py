"""A graph's dataflow in networkx: who feeds whom, ancestors, distances and order."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain, islice

import networkx as nx
from onnx import FunctionProto, GraphProto, NodeProto

from reducer.graph import walk


def reachable(digraph: "nx.DiGraph[str]", start: Iterable[str]) -> set[str]:
    """`start`, and all that the edges lead to from there."""
    found = set(start)
    return found.union(*nx.bfs_layers(digraph, [name for name in found if name in digraph]))


class Dataflow:
    """Nodes go by name. A tensor that a body captures is an edge like any other."""

    def __init__(self, graph: GraphProto | FunctionProto) -> None:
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
        digraph: nx.DiGraph[str] = nx.DiGraph()
        digraph.add_nodes_from(self.operations)
        digraph.add_edges_from(
            (source, name) for name in self.operations for source in self.feeders(name)
        )
        return digraph

    @cached_property
    def upstream(self) -> "nx.DiGraph[str]":
        """All nodes, with an edge from each to its producers that lists the `tensors` it reads."""
        passed: dict[tuple[str, str], list[str]] = {}
        for name, tensors in self.reads.items():
            for tensor in filter(self.producer.__contains__, tensors):
                passed.setdefault((name, self.producer[tensor]), []).append(tensor)
        upstream: nx.DiGraph[str] = nx.DiGraph()
        upstream.add_nodes_from(self.nodes)
        upstream.add_edges_from((*edge, {"tensors": each}) for edge, each in passed.items())
        return upstream

    @cached_property
    def clustered(self) -> list[str]:
        """The operations in an order that keeps each branch together, however they were listed."""
        upstream = self.digraph.reverse()
        sinks = [name for name, readers in self.digraph.out_degree if not readers]
        upstream.add_edges_from(("", name) for name in sinks)  # no node has the empty name
        return list(nx.dfs_postorder_nodes(upstream, ""))[:-1] if sinks else []

    def latest_order(self, names: Iterable[str]) -> list[str]:
        """These nodes, each as late as its consumers among them allow: next to its use."""
        listed = self.in_order(set(names))
        layers = nx.topological_generations(self.digraph.subgraph(listed).reverse(copy=False))
        depth = {name: at for at, layer in enumerate(layers) for name in layer}
        return sorted(listed, key=lambda name: -depth.get(name, 0))

    def feeders(self, name: str) -> list[str]:
        """The operations whose results a node reads."""
        sources = (self.producer.get(tensor) for tensor in self.reads[name])
        return [each for each in sources if each and not self._is_constant(each)]

    def in_order(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=self.position.__getitem__)

    def cone(
        self, tensors: Iterable[str], stop_at: Callable[[str], bool] | None = None
    ) -> set[str]:
        """The nodes that compute these tensors, not looking behind an operand to `stop_at`."""
        view = whole = self.upstream
        if stop_at:
            view = nx.subgraph_view(
                whole, filter_edge=lambda *edge: not all(map(stop_at, whole.edges[edge]["tensors"]))
            )
        return reachable(view, (self.producer[name] for name in tensors if name in self.producer))

    def needed_for(self, tensors: list[str]) -> set[str]:
        """These tensors, and all that they are computed from."""
        return {*tensors, *chain.from_iterable(self.reads[name] for name in self.cone(tensors))}

    def generations(self, start: Iterable[str]) -> Iterator[list[str]]:
        """These nodes, then the operations that feed them, then those that feed those..."""
        for depth, layer in enumerate(nx.bfs_layers(self.upstream, list(start))):
            if kept := [name for name in layer if not depth or not self._is_constant(name)]:
                yield self.in_order(kept)

    def nearest(self, centre: str, count: int) -> list[str]:
        """So many operations around one, in any direction. They are in graph order."""
        view = self.digraph.to_undirected(as_view=True)
        layers = map(self.in_order, nx.bfs_layers(view, [centre] if centre in view else []))
        return self.in_order(islice(chain.from_iterable(layers), count))

    def components(self) -> list[list[str]]:
        """The unconnected parts, each in graph order."""
        return [self.in_order(part) for part in nx.weakly_connected_components(self.digraph)]

    def _is_constant(self, name: str) -> bool:
        return walk.is_constant(self.nodes[name])
