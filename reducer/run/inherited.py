"""What a run may take over from an earlier result, which may be a stranger's."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from reducer.backends.spec import BUILT_IN
from reducer.errors import InputError
from reducer.run.settings import Settings

INERT_OPTIONS = frozenset(
    {"opt", "opt_level", "model_type", "use_gpu", "disable", "threads", "provider"}
    | {"backend", "target", "cpu", "device", "precision", "pipeline"}
)
"""Options that only choose among a backend's own modes."""
_INERT_VALUE = re.compile(r"\w[\w,;+-]{0,1000}", re.ASCII)  # no path, file name or flag fits this


def inherit(settings: Settings, result: Mapping[str, Any]) -> Settings:
    """Fill in what the user left open. Whatever could run or load something must be typed again."""
    if not (settings.backend or settings.check_command or settings.ask):
        settings = replace(settings, backend=_inert_spec(result.get("backend"), "--backend"))
    if not settings.reference and result.get("reference") is not None:
        settings = replace(settings, reference=_inert_spec(result["reference"], "--reference"))
    options = result.get("options")
    if isinstance(options, dict) and settings.rtol is None and settings.atol is None:
        rtol, atol = (_number(options.get(name)) for name in ("rtol", "atol"))
        settings = replace(settings, rtol=rtol, atol=atol)
    if isinstance(options, dict) and options.get("reduce_rounding") is True:
        settings = replace(settings, reduce_rounding=True)
    return settings


def _inert_spec(spec: object, flag: str) -> str:
    name, _, rest = spec.partition(":") if isinstance(spec, str) else ("", "", "")
    pairs = [item.partition("=") for item in re.split(r",(?=[^,=]*=)", rest) if item]
    inert = all(key in INERT_OPTIONS and _INERT_VALUE.fullmatch(value) for key, _, value in pairs)
    if name in BUILT_IN and inert:
        return str(spec)
    raise InputError(
        f"This result was made with {flag} {str(spec)[:300]!a}. Commands, paths, adapters, "
        "variables and extra flags are never taken from a file: read it, and if you trust it, "
        f"give {flag} yourself."
    )


def _number(value: object) -> float | None:
    return float(value) if isinstance(value, float | int) and 0 <= value < 1e30 else None
