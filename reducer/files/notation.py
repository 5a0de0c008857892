"""The command line's `name:[...]` notation. Imports nothing heavy, so that parsing is instant."""

import math
import re

from reducer.errors import InputError


def parse_shape(text: str) -> tuple[str, tuple[int, ...]]:
    """`name:[1,16]`, or `name:1x16`. A scalar is `name:[]`."""
    name, items = _split(text, r"[,x]")
    if not name or not all(re.fullmatch(r"[0-9]{1,18}", item) for item in items):
        raise InputError(
            f"--shape {text}: expected an input's name and sizes of 0 or more. "
            "Write it as --shape 'name:[1,16]'."
        )
    return name, tuple(map(int, items))


def parse_range(text: str) -> tuple[str, tuple[float, float]]:
    """`name:[0,100]`. Whole numbers stay `int`, so that 64-bit bounds are exact."""
    name, items = _split(text, ",")
    try:
        low, high = map(_number, items)
        valid = bool(name) and math.isfinite(low) and math.isfinite(high) and low <= high
    except (ValueError, OverflowError):
        valid = False
    if not valid:
        raise InputError(
            f"--range {text}: expected an input's name and two finite numbers, the lower first. "
            "Write it as --range 'name:[0,100]'."
        )
    return name, (low, high)


def _split(text: str, separator: str) -> tuple[str, list[str]]:
    name, _, listed = text.rpartition(":")  # names such as "input:0" hold colons themselves
    listed = listed.strip()
    if listed[:1] + listed[-1:] not in ("[]", "()"):
        return name, [item.strip() for item in re.split(separator, listed)]
    inner = listed[1:-1].strip().removesuffix(",")
    return name, [item.strip() for item in re.split(separator, inner)] if inner else []


def _number(text: str) -> float:
    try:
        return int(text)
    except ValueError:
        return float(text)
