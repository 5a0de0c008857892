"""Sizes that are named by a formula of other sizes, such as `past + new` or `(h - 1)//2`."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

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


@dataclass(frozen=True, eq=False)
class Expression:
    tree: ast.expr
    symbols: tuple[str, ...]

    def value(self, sizes: Mapping[str, int]) -> int | None:
        """None where these sizes give no size."""
        try:
            found = _evaluate(self.tree, sizes)
        except (ArithmeticError, ValueError, TypeError):
            return None
        return int(found) if 0 <= found < _LARGEST else None


def parse_expression(name: str) -> Expression | None:
    """None for a plain name."""
    try:
        tree = ast.parse(name.strip() if len(name) <= _LONGEST else "", mode="eval").body
        symbols = tuple(dict.fromkeys(_symbols(tree)))
    except (SyntaxError, ValueError):
        return None
    return Expression(tree, symbols) if isinstance(tree, ast.BinOp | ast.Call) else None


def _symbols(tree: ast.expr) -> list[str]:
    match tree:
        case ast.Name() | ast.Attribute():
            return [ast.unparse(tree)]
        case ast.Constant(value=int() | float()):
            return []
        case ast.UnaryOp(op=ast.USub()):
            return _symbols(tree.operand)
        case ast.BinOp() if type(tree.op) in _OPERATORS:
            return _symbols(tree.left) + _symbols(tree.right)
        case ast.Call(func=ast.Name(id=function)) if function.lower() in _FUNCTIONS:
            return [symbol for each in tree.args for symbol in _symbols(each)]
    raise ValueError("not arithmetic")


def _evaluate(tree: ast.expr, sizes: Mapping[str, int]) -> float:
    match tree:
        case ast.Constant(value=int(number) | float(number)):
            return number
        case ast.UnaryOp():
            return -_evaluate(tree.operand, sizes)
        case ast.BinOp():
            left, right = _evaluate(tree.left, sizes), _evaluate(tree.right, sizes)
            return _OPERATORS[type(tree.op)](left, right)
        case ast.Call(func=ast.Name(id=function)):
            return float(_FUNCTIONS[function.lower()](*(_evaluate(a, sizes) for a in tree.args)))
    return sizes[ast.unparse(tree)]
