"""RNN, GRU and LSTM over a short sequence of fixed length, step by step."""

from collections.abc import Callable

import numpy as np

from reducer.repairs.workarounds.builder import Builder, Results, Rewrites
from reducer.repairs.workarounds.sites import Tensor, require

DEAR = Rewrites()

_MOST_STEPS = 64
_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


@DEAR.of("RNN GRU LSTM", "is unrolled into the arithmetic of each step")
def _unrolled(b: Builder) -> Results:
    batch_first, direction = b.get("layout", 0), b.get("direction")
    require(0 < b.x.size(batch_first) <= _MOST_STEPS and not (b.optional(4) or b.optional(7)))
    require(not (b.get("clip") or b.get("input_forget")))
    lanes = [
        _one_direction(b, lane, backwards=lane == 1 or direction == "reverse")
        for lane in range(1 + (direction == "bidirectional"))
    ]
    stacked = [_stacked(b, list(each), batch_first) for each in zip(*lanes, strict=True)]
    every_step = b.Transpose(stacked[0], perm=[2, 0, 1, 3] if batch_first else [1, 0, 2, 3])
    return [every_step, *stacked[1:]]


def _stacked(b: Builder, items: list[Tensor], axis: int) -> Tensor:
    return b.Concat(*(b.Unsqueeze(each, axes=[axis]) for each in items), axis=axis)


def _one_direction(b: Builder, lane: int, backwards: bool) -> list[Tensor]:
    """All hidden states by step, then the last, and the last cell."""
    time, hidden = b.get("layout", 0), b.operand(2).size(2)
    width, (f, *others) = b.operand(2).size(1), _activations(b, lane)

    def own(at: int, axis: int = 0) -> Tensor:
        return b.Gather(b.precise(at), lane, axis=axis)

    def gates(x: Tensor, size: int = hidden) -> list[Tensor]:
        starts = range(0, x.size(-1), size)
        return [b.Slice(x, starts=[at], ends=[at + size], axes=[-1]) for at in starts]

    zeros = b.constant(np.zeros(2 * width), b.precise().dtype)
    input_bias, state_bias = gates(own(3) if b.optional(3) else zeros, width)
    inputs = b.Add(b.MatMul(b.precise(), b.Transpose(own(1))), input_bias)
    weights, empty = b.Transpose(own(2)), b.constant(np.zeros((1, hidden)), inputs.dtype)
    h, c = (own(at, time) if b.optional(at) else empty for at in (5, 6))
    states = {}
    for step in range(b.x.size(time))[:: -1 if backwards else 1]:
        fed, kept = b.Gather(inputs, step, axis=time), b.Add(b.MatMul(h, weights), state_bias)
        summed = gates(b.Add(fed, kept))
        if b.operator == "RNN":
            h = f(summed[0])
        elif b.operator == "LSTM":
            c = b.Add(b.Mul(f(summed[2]), c), b.Mul(f(summed[0]), others[0](summed[3])))
            h = b.Mul(f(summed[1]), others[1](c))
        else:
            update, reset = f(summed[0]), f(summed[1])
            if b.get("linear_before_reset"):
                old = b.Mul(reset, gates(kept)[2])
            else:
                old = b.Add(b.MatMul(b.Mul(reset, h), gates(weights)[2]), gates(state_bias)[2])
            new = others[0](b.Add(gates(fed)[2], old))
            h = b.Add(b.Mul(b.Sub(1, update), new), b.Mul(update, h))
        states[step] = h
    return [_stacked(b, [states[step] for step in sorted(states)], 0), h, c]


def _activations(b: Builder, lane: int) -> list[Callable[..., Tensor]]:
    usual = _USUAL[b.operator]
    given = [name.decode() for name in b.get("activations", [])]
    names = given[lane * len(usual) :][: len(usual)] or usual
    require(set(names) <= {"Sigmoid", "Tanh", "Relu", "Softsign"})  # the others have parameters
    return [getattr(b, name) for name in names]
