"""Nodes that change no value, but that keep an optimizer from fusing or folding across them."""

from collections.abc import Callable, Iterator

from onnx import TensorProto

from reducer.graph.dtypes import is_float
from reducer.graph.operands import structural_operands
from reducer.repairs.workarounds.builder import Builder, Results, Rewrite
from reducer.repairs.workarounds.sites import Site, Tensor, require

Barrier = Callable[[Builder, Tensor], Tensor]


def maximum(b: Builder, t: Tensor) -> Tensor:
    return b.And(t, t) if t.element == TensorProto.BOOL else b.Max(t, t)


def reshape(b: Builder, t: Tensor) -> Tensor:
    return b.Reshape(t, b.Shape(t))


def opaque(b: Builder, t: Tensor) -> Tensor:
    """Rests on the inputs, so it is not folded away, and a constant is one no longer."""
    varying = [each for each in (t, *b.operands) if each and each.element and not each.load]
    require(varying and varying[0].element != TensorProto.STRING)
    total = b.ReduceSum(b.cast(varying[0], TensorProto.FLOAT), keepdims=0)
    true = b.Not(b.Less(b.Abs(total), -1))  # for NaN too
    if is_float(t.dtype) or t.element in (TensorProto.INT32, TensorProto.INT64):
        return b.Mul(t, b.cast(true, t.element))
    return b.And(t, true) if t.element == TensorProto.BOOL else b.Where(true, t, t)


_SHOWN: dict[Barrier, str] = {
    maximum: "a Max with itself",
    reshape: "a Reshape to its own shape",
    opaque: "a factor of 1 that is computed at run time",
}


def between_nodes(barrier: Barrier, site: Site) -> Iterator[Rewrite]:
    """One for each operand that another node computes."""
    for at, operand in enumerate(site.operands):
        if operand and operand.producer in site.feeders:
            yield _behind(barrier, _source(operand), at)


def at_the_ends(site: Site) -> Iterator[Rewrite]:
    """For a bug in how outputs are handed over, or in what is prepared for a constant."""
    if any(each and each.is_output for each in site.results):
        yield _AFTER
    structural = structural_operands(site.node)
    for at, operand in enumerate(site.operands):
        if operand and operand.load and operand.name not in structural:
            yield _before_constant(at)


def _source(tensor: Tensor | None) -> str:
    return tensor.producer.node.op_type if tensor and tensor.producer else ""


def _behind(barrier: Barrier, source: str, usually_at: int) -> Rewrite:
    """Elsewhere, the same edge may end in another operand."""

    def build(b: Builder) -> Results:
        edges = [at for at, each in enumerate(b.operands) if _source(each) == source]
        at = edges[0] if edges and usually_at not in edges else usually_at
        return b.again({at: barrier(b, b.operand(at))})

    return Rewrite(f"reads the result of {source} through {_SHOWN[barrier]}", build)


def _before_constant(at: int) -> Rewrite:
    def build(b: Builder) -> Results:
        require(b.operand(at).load)
        return b.again({at: opaque(b, b.operand(at))})

    return Rewrite(f"reads its constant input {at} through {_SHOWN[opaque]}", build)


def _after(b: Builder) -> Results:
    return [each and maximum(b, each) for each in b.again()]


_AFTER = Rewrite(f"gives its results through {_SHOWN[maximum]}", _after)
