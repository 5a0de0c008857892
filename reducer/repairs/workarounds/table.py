"""Every workaround, in the order in which they are tried: the cheapest at run time first."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from reducer.graph.case import Case
from reducer.repairs.workarounds import any_operator, barriers, restating, whole_model
from reducer.repairs.workarounds.builder import Rewrite
from reducer.repairs.workarounds.change import Change, wherever_like
from reducer.repairs.workarounds.sites import Site
from reducer.repairs.workarounds.spellings import (
    elementwise,
    indexing,
    normalization,
    products,
    quantized,
    recurrent,
    reductions,
    windows,
)


@dataclass(frozen=True)
class Scene:
    """A small case that fails."""

    case: Case
    sites: Sequence[Site]
    """Those worth changing, the likeliest first."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """The open sizes of the whole model that may be fixed."""


@dataclass(frozen=True)
class Workaround:
    name: str
    propose: Callable[[Scene], Iterable[Change]]


def _at_each_node(
    rewrites: Callable[[Site], Iterable[Rewrite]],
) -> Callable[[Scene], Iterator[Change]]:
    return lambda scene: (
        wherever_like(site, each)
        for site in scene.sites
        for each in rewrites(site)
        if each.suits(site.node)
    )


def _listed(*lists: Sequence[Rewrite]) -> Callable[[Scene], Iterator[Change]]:
    return _at_each_node(lambda site: chain(*lists))


def _on_edges(barrier: barriers.Barrier) -> Callable[[Scene], Iterator[Change]]:
    return _at_each_node(partial(barriers.between_nodes, barrier))


SPELLINGS = (
    *(*restating.CHEAP, *elementwise.SPELLINGS, *reductions.SPELLINGS, *normalization.SPELLINGS),
    *(*indexing.SPELLINGS, *products.SPELLINGS, *windows.SPELLINGS, *quantized.SPELLINGS),
)
FROM_SCRATCH = (*indexing.DEAR, *products.DEAR, *windows.DEAR, *recurrent.DEAR)

WORKAROUNDS = (
    Workaround("barrier", _on_edges(barriers.maximum)),
    Workaround("restate", _listed(restating.FREE)),
    Workaround("reshape-barrier", _on_edges(barriers.reshape)),
    Workaround("opaque-barrier", _on_edges(barriers.opaque)),
    Workaround("spell", _listed(SPELLINGS)),
    Workaround("function-body", _listed([any_operator.FUNCTION_BODY])),
    Workaround("opset", lambda scene: whole_model.other_opsets(scene.case)),
    Workaround("fold-shapes", lambda scene: [whole_model.CONSTANTS_FOLDED]),
    Workaround("fold", _listed([any_operator.FOLDED])),
    Workaround("end-barrier", _at_each_node(barriers.at_the_ends)),
    Workaround("widen", _listed([any_operator.WIDER])),
    Workaround("from-scratch", _listed(FROM_SCRATCH)),
    Workaround("fix-sizes", lambda scene: whole_model.fixed_sizes(scene.sizes)),
)
