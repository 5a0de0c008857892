"""Questions about element types that numpy cannot answer for bfloat16, float8 and int4."""

from typing import Any

import ml_dtypes
import numpy as np


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


def is_integer(dtype: np.dtype[Any]) -> bool:
    return "int" in dtype.name


def is_string(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "OUS"


def integer_range(dtype: np.dtype[Any]) -> tuple[int, int]:
    limits = ml_dtypes.iinfo(dtype)
    return int(limits.min), int(limits.max)
