"""The one assertion of a snippet. It is as strict as the comparison that found the failure."""

from typing import Any

import numpy as np

from reducer.oracle.compare import (
    Tolerance,
    allowance,
    compare,
    is_inexact,
    typical_size,
    widened,
)
from reducer.report.snippet.literals import NoSnippet, literal, type_name

MOST_EXPECTED = 32
"""Of a larger output, only a few of the wrong elements are written out."""
FEW_WRONG = 4
NEAR_ZERO = 1e-6


def of_shape(expected: Any) -> list[str]:
    """For a backend that gave no values. Nothing is known of how far its own may rightly be off."""
    if isinstance(expected, np.ndarray):
        return [f"assert actual.shape == {literal(expected.shape)}"]
    return [
        "assert actual is None" if expected is None else f"assert len(actual) == {len(expected)}"
    ]


def of_values(expected: Any, got: Any, tolerance: Tolerance, actual: str = "actual") -> list[str]:
    """`got` is the wrong answer that the backend gave."""
    difference = compare(expected, got, tolerance)
    if difference is None:  # it changes between runs, and this output was right in that one
        raise NoSnippet("the failure shows too seldom")
    if isinstance(expected, list) and isinstance(got, list) and len(expected) == len(got):
        plain = Tolerance(tolerance.rtol, tolerance.atol)
        at = next((at for at, each in enumerate(got) if compare(expected[at], each, plain)), None)
        if at is None or tolerance.elements is not None:
            raise NoSnippet("no plain tolerance tells this difference from rounding")
        return of_values(expected[at], got[at], plain, f"{actual}[{at}]")
    if difference.category == "type" and isinstance(expected, np.ndarray):
        return [f"assert {actual}.dtype == {type_name(expected.dtype)}"]
    if difference.wrong is None:
        return [of_shape(expected)[0].replace("actual", actual)]
    wrong = np.flatnonzero(difference.wrong)
    if tolerance.elements is not None:  # each element has its own, so one is picked
        allowed = allowance(widened(expected), widened(got), tolerance).flat[wrong[0]]
        one = f"{actual}.flat[{wrong[0]}], {literal(expected.flat[wrong[0]])}"
        return [f"np.testing.assert_allclose({one}, rtol=0, atol={allowed:.3g})"]
    shown = expected
    if expected.size > MOST_EXPECTED:
        shown = expected.flat[wrong[:FEW_WRONG]]
        actual += f".flat[{literal(wrong[:FEW_WRONG].tolist())}]"
    lines = [f"expected = {literal(shown)}"]
    if not is_inexact(expected):
        return [*lines, f"np.testing.assert_array_equal({actual}, expected)"]
    atol = tolerance.atol
    if atol is None:
        atol = tolerance.rtol * typical_size(widened(expected), widened(got))
        atol = atol or NEAR_ZERO * (difference.margin > 1)  # a fix need not give exact zeros
    limits = f"rtol={tolerance.rtol:.3g}, atol={atol:.3g}"
    return [*lines, f"np.testing.assert_allclose({actual}, expected, {limits})"]
