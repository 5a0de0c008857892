"""Sizes that are named by a formula of other sizes, such as `past + new` or `(h - 1)//2`."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

_LONGEST = 200  # characters, which also bounds the depth of the recursion
_LARGEST = 2**63
_OPERATORS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {  # as sympy and PyTorch print them
    "floor": math.floor,
    "floortoint": math.floor,
    "ceil": math.ceil,
    "ceiling": math.ceil,
    "ceiltoint": math.ceil,
    "inttruediv": operator.truediv,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "pythonmod": operator.mod,
    "min": min,
    "max": max,
}


_Formula: TypeAlias = Callable[[Mapping[str, int]], float]


@dataclass(frozen=True, eq=False)
class Expression:
    formula: _Formula
    symbols: tuple[str, ...]

    def value(self, sizes: Mapping[str, int]) -> int | None:
        """None where these sizes give no size."""
        try:
            found = self.formula(sizes)
        except (ArithmeticError, ValueError, TypeError):
            return None
        return int(found) if 0 <= found < _LARGEST else None


def parse_expression(name: str) -> Expression | None:
    """None for a plain name."""
    symbols: dict[str, None] = {}
    try:
        tree = ast.parse(name.strip() if len(name) <= _LONGEST else "", mode="eval").body
        formula = _compiled(tree, symbols)
    except (SyntaxError, ValueError):
        return None
    return Expression(formula, tuple(symbols)) if isinstance(tree, ast.BinOp | ast.Call) else None


def _compiled(tree: ast.expr, symbols: dict[str, None]) -> _Formula:
    """Also adds the names that it reads to `symbols`."""

    def applied(function: Callable[..., float], *operands: ast.expr) -> _Formula:
        parts = [_compiled(each, symbols) for each in operands]
        return lambda sizes: function(*(part(sizes) for part in parts))

    match tree:
        case ast.Name() | ast.Attribute():
            symbols[name := ast.unparse(tree)] = None
            return operator.itemgetter(name)
        case ast.Constant(value=int(number) | float(number)):
            return lambda sizes: number
        case ast.UnaryOp(op=ast.USub()):
            return applied(operator.neg, tree.operand)
        case ast.BinOp() if type(tree.op) in _OPERATORS:
            return applied(_OPERATORS[type(tree.op)], tree.left, tree.right)
        case ast.Call(func=ast.Name(id=function)) if function.lower() in _FUNCTIONS:
            return applied(_FUNCTIONS[function.lower()], *tree.args)
    raise ValueError("not arithmetic")
