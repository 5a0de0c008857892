"""Matrix products."""

from functools import reduce

from reducer.graph.dtypes import is_float
from reducer.repairs.workarounds.builder import Builder, Results, Rewrites
from reducer.repairs.workarounds.sites import Tensor, require

SPELLINGS = Rewrites()
DEAR = Rewrites()


@SPELLINGS.of("Gemm", "is written with MatMul and Add")
def _gemm(b: Builder) -> Results:
    require(is_float(b.x.dtype))
    left, right = (
        b.Transpose(b.operand(at)) if b.get(name) else b.operand(at)
        for at, name in enumerate(("transA", "transB"))
    )

    def times(x: Tensor, name: str) -> Tensor:
        return x if b.get(name) == 1 else b.Mul(x, b.get(name))

    y = times(b.MatMul(left, right), "alpha")
    return b.Add(y, times(b.operand(2), "beta")) if b.optional(2) and b.get("beta") else y


def _as_matrices(b: Builder) -> tuple[Tensor, Tensor, list[int]]:
    """MatMul's operands with equal ranks of 2 or more, and the axes that its result lacks."""
    left, right = b.x, b.operand(1)
    added = [-2] * (left.rank == 1) + [-1] * (right.rank == 1)
    right = b.Unsqueeze(right, axes=[1]) if right.rank == 1 else right
    rank = max(left.rank, right.rank)
    left, right = (
        b.Unsqueeze(each, axes=list(range(rank - each.rank))) if each.rank < rank else each
        for each in (left, right)
    )
    return left, right, [rank + axis for axis in added]


@SPELLINGS.of("MatMul", "is given operands of one rank, and no vector")
def _matmul(b: Builder) -> Results:
    left, right, added = _as_matrices(b)
    require([left, right] != b.operands)
    y = b.MatMul(left, right)
    return b.Squeeze(y, axes=added) if added else y


@DEAR.of("MatMul", "is written with Mul and ReduceSum")
def _matmul_by_sum(b: Builder) -> Results:
    left, right, added = _as_matrices(b)
    rank, wide = left.rank, b.precise().element if is_float(left.dtype) else left.element
    rows = b.Unsqueeze(b.cast(left, wide), axes=[rank])
    columns = b.Unsqueeze(b.cast(right, wide), axes=[rank - 2])
    y = b.ReduceSum(b.Mul(rows, columns), axes=[rank - 1], keepdims=0)
    return b.Squeeze(y, axes=added) if added else y


@DEAR.of("Einsum", "is written with Transpose, Mul and ReduceSum")
def _einsum(b: Builder) -> Results:
    terms, wanted = _subscripts(b)
    order = [*wanted, *sorted({label for term in terms for label in term} - set(wanted))]
    wide = b.precise().element if is_float(b.x.dtype) else b.x.element
    factors = []
    for at, term in enumerate(terms):
        x, term = _without_repeats(b, b.cast(b.operand(at), wide), term)
        perm = [term.index(label) for label in order if label in term]
        x = x if perm == sorted(perm) else b.Transpose(x, perm=perm)
        missing = [place for place, label in enumerate(order) if label not in term]
        factors.append(b.Unsqueeze(x, axes=missing) if missing else x)
    y, summed = reduce(b.Mul, factors), list(range(len(wanted), len(order)))
    return b.ReduceSum(y, axes=summed, keepdims=0) if summed else y


def _subscripts(b: Builder) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand's axes and of the result's. Those of "..." are numbers."""
    given, arrow, result = b.get("equation").replace(" ", "").partition("->")
    texts = given.split(",")
    hidden = [b.operand(at).rank - len(text.replace("...", "")) for at, text in enumerate(texts)]

    def labels(text: str, count: int) -> list[str]:
        before, dots, after = text.partition("...")
        return [*before, *map(str, range(-count * bool(dots), 0)), *after]

    if not arrow:
        result = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    return list(map(labels, texts, hidden)), labels(result, max(hidden))


def _without_repeats(b: Builder, x: Tensor, term: list[str]) -> tuple[Tensor, list[str]]:
    """A label that is repeated stands for a diagonal."""
    for axis in reversed(range(len(term))):
        if (first := term.index(term[axis])) < axis:
            diagonal = b.Where(b.Equal(b.positions(x, first), b.positions(x, axis)), x, 0)
            x, term = b.ReduceSum(diagonal, axes=[axis], keepdims=0), term[:axis] + term[axis + 1 :]
    return x, term
