"""Finds a 0 that should be -0, or the reverse. They are equal until something divides by them."""

import numpy as np

from reducer.graph.recording import Recording
from reducer.graph.store import Value
from reducer.oracle.checker import Checker
from reducer.oracle.compare import blocks, flattened, is_inexact, same_bits, widened
from reducer.oracle.probe import sight
from reducer.oracle.signature import Signature

MOST_STEPS = 8  # back from the wrong node, with a run for each operand


def differs_in_zero_sign(expected: Value, got: Value) -> bool:
    """Whether the two are equal, except that some zero has the other sign."""
    expected, got = flattened(expected, got)
    if not (isinstance(expected, np.ndarray) and isinstance(got, np.ndarray)):
        return False
    if not is_inexact(expected) or (expected.dtype, expected.shape) != (got.dtype, got.shape):
        return False
    if same_bits(expected, got):
        return False
    other_sign = False
    for _, first, second in blocks(expected, got):
        a, b = widened(first).real, widened(second).real
        if not np.array_equal(a, b, equal_nan=True):
            return False
        other_sign |= bool(((a == 0) & (np.signbit(a) != np.signbit(b))).any())
    return other_sign


def find_zero_sign(
    checker: Checker, recording: Recording, signature: Signature, wrong_node: str
) -> str | None:
    """The first node on the way to `wrong_node` whose result is off only in the sign of a zero."""
    flow, found = recording.flow, None

    def is_off(tensor: str) -> bool:
        value = recording.computed.get(tensor)
        if not (isinstance(value, np.ndarray) and is_inexact(value) and (value == 0).any()):
            return False
        seen = sight(checker, recording, signature, tensor)
        return seen.failure_remains and differs_in_zero_sign(seen.expected, seen.got)

    for _ in range(MOST_STEPS):
        tensor = next(filter(is_off, flow.reads[found or wrong_node]), None)
        if tensor is None:
            break
        found = flow.producer[tensor]
    return found
