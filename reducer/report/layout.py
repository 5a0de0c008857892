"""Places a small acyclic graph in layers, with few crossings and straight edges (Sugiyama)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from statistics import fmean

import networkx as nx

GAP = 26.0
SWEEPS = 6
FIRM = 1000.0  # the weight of a straight edge against a box

Link = tuple[int, int]


@dataclass(frozen=True)
class Layout:
    """Vertices beyond those given are the bends of edges that pass through a layer."""

    layer: dict[int, int]
    x: dict[int, float]
    """Of each vertex's centre, from the left edge of the whole."""
    routes: list[list[int]]
    width: float


def lay_out(widths: Sequence[float], edges: Sequence[Link], lanes: Sequence[float]) -> Layout:
    """`lanes` has the room that each edge needs where it passes through a layer."""
    layer, size = _layers(len(widths), edges), dict(enumerate(widths))
    routes = []
    for (source, target), lane in zip(edges, lanes, strict=True):
        bends = {len(size) + n: at for n, at in enumerate(range(layer[source] + 1, layer[target]))}
        layer |= bends
        size |= dict.fromkeys(bends, lane)
        routes.append([source, *bends, target])
    graph: nx.DiGraph[int] = nx.empty_graph(size, nx.DiGraph)
    graph.add_edges_from(link for route in routes for link in pairwise(route))
    rows = [[v for v in size if layer[v] == at] for at in range(max(layer.values(), default=0) + 1)]
    x = _positions(graph, _ordered(graph, rows), size, routes)
    left = min((x[v] - size[v] / 2 for v in x), default=0.0)
    right = max((x[v] + size[v] / 2 for v in x), default=0.0)
    return Layout(layer, {v: at - left for v, at in x.items()}, routes, right - left)


def _layers(count: int, edges: Sequence[Link]) -> dict[int, int]:
    graph: nx.DiGraph[int] = nx.empty_graph(count, nx.DiGraph)
    graph.add_edges_from(edges)
    layer = {v: at for at, row in enumerate(nx.topological_generations(graph)) for v in row}
    for vertex in reversed(list(layer)):  # a source moves down to just above its first reader
        if not graph.pred[vertex] and graph.succ[vertex]:
            layer[vertex] = min(layer[reader] for reader in graph.succ[vertex]) - 1
    return layer


def _ordered(graph: "nx.DiGraph[int]", rows: list[list[int]]) -> list[list[int]]:
    """Sorts each row by where its neighbours are, down and up in turn, and keeps the best."""
    place = {v: at / len(row) for row in rows for at, v in enumerate(row)}

    def crossings() -> int:
        return sum(
            (place[a] - place[c]) * (place[b] - place[d]) < 0
            for row in rows
            for (a, b), (c, d) in combinations([(v, w) for v in row for w in graph.succ[v]], 2)
        )

    best, fewest = [list(row) for row in rows], crossings()
    for sweep in range(SWEEPS):
        near = graph.succ if sweep % 2 else graph.pred
        for row in reversed(rows) if sweep % 2 else rows:
            pull = {v: fmean([place[n] for n in near[v]] or [place[v]]) for v in row}
            row.sort(key=pull.__getitem__)
            place |= {v: at / len(row) for at, v in enumerate(row)}
        if (count := crossings()) < fewest:
            best, fewest = [list(row) for row in rows], count
    return best


def _positions(
    graph: "nx.DiGraph[int]", rows: list[list[int]], size: dict[int, float], routes: list[list[int]]
) -> dict[int, float]:
    """Each vertex is drawn towards its neighbours; then long edges are pulled straight."""
    x = dict.fromkeys(size, 0.0)
    # A weight gives way to the chain that reads it, which would otherwise drift off as a stair.
    aside = {v for v in size if not graph.pred[v] and len(graph.succ[v]) == 1}
    near = {v: [n for n in (*graph.pred[v], *graph.succ[v]) if n not in aside] or [v] for v in size}
    held: dict[int, float] = {}
    for sweep in range(6 * SWEEPS):
        if sweep == 3 * SWEEPS:
            held = {v: fmean([x[b] for b in route[1:-1]]) for route in routes for v in route[1:-1]}
        for row in reversed(rows) if sweep % 2 else rows:
            wishes = [
                (held[v], FIRM)
                if v in held
                else (fmean([x[n] for n in near[v]]), 1 / FIRM if v in aside else 1.0)
                for v in row
            ]
            x |= zip(row, _spread(wishes, [size[v] for v in row]), strict=True)
    return x


def _spread(wishes: Sequence[tuple[float, float]], widths: Sequence[float]) -> list[float]:
    """The places nearest to (place, weight) that keep order and gaps: an isotonic regression."""

    def centre(pool: list[tuple[float, float]]) -> float:
        return fmean([place for place, _ in pool], [weight for _, weight in pool])

    offsets = [0.0]
    for left, right in pairwise(widths):
        offsets.append(offsets[-1] + (left + right) / 2 + GAP)
    pools: list[list[tuple[float, float]]] = []
    for (place, weight), offset in zip(wishes, offsets, strict=False):
        pools.append([(place - offset, weight)])
        while len(pools) > 1 and centre(pools[-2]) > centre(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    shifts = [centre(pool) for pool in pools for _ in pool]
    return [shift + offset for shift, offset in zip(shifts, offsets, strict=False)]
