"""Fresh inputs for a small case, whose own zeros and ones make too many things equal."""

from collections.abc import Iterator

import numpy as np

from reducer.graph.case import Case
from reducer.graph.dtypes import is_float, is_integer
from reducer.graph.operands import structural_operands
from reducer.graph.store import Array


def fresh_draws(case: Case) -> Iterator[Case]:
    """Endless, unless there is nothing to draw. Integers are drawn only where there is no float.

    Each four show any two elements in both orders and each with both signs, so that a maximum
    or a clip cannot pass for something else by luck.
    """
    structural = {name for node in case.model.graph.node for name in structural_operands(node)}
    arrays = {
        name: value
        for name, value in case.feeds().items()
        if isinstance(value, np.ndarray) and name not in structural
    }
    drawn = {name: each for name, each in arrays.items() if is_float(each.dtype)}
    drawn = drawn or {name: each for name, each in arrays.items() if is_integer(each.dtype)}
    rng = np.random.default_rng(0)

    def fed(exponents: dict[str, Array], signs: dict[str, Array], order: int, sign: int) -> Case:
        inputs = {}
        for name, like in drawn.items():
            values = 2.0 ** (order * exponents[name]) * (sign * signs[name] if sign else 1)
            if is_integer(like.dtype):
                values = np.rint(4 * (np.abs(values) if "uint" in like.dtype.name else values))
            inputs[name] = case.store.put(np.asarray(values).astype(like.dtype))
        return case.with_model(case.model, inputs)

    while drawn:
        first, second = ({n: rng.uniform(-1, 1, a.shape) for n, a in drawn.items()} for _ in "12")
        signs = {name: np.sign(rng.uniform(-1, 1, each.shape)) for name, each in drawn.items()}
        yield fed(first, signs, 1, 0)
        yield fed(first, signs, -1, 0)
        yield fed(second, signs, 1, 1)
        yield fed(second, signs, 1, -1)
