"""What a run may take over from an earlier result, which may be a stranger's."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from reducer.commands.settings import Settings
from reducer.errors import InputError
from reducer.oracle.flakiness import RATE_TO_CATCH
from reducer.oracle.repeats import MOST_TRIALS, trials_needed
from reducer.report.spelling import printable
from reducer.workers.backend import Backend, Tool
from reducer.workers.environment import nearby_node_modules
from reducer.workers.spec import BUILT_IN, TRANSFORMS

INERT_OPTIONS = frozenset(
    {"opt", "opt_level", "model_type", "use_gpu", "disable", "threads", "provider"}
    | {"backend", "target", "cpu", "device", "precision", "pipeline"}
    | {"to", "mode", "ops", "per_channel", "reduce_range", "keep_io_types"}
    | {"num_heads", "hidden_size"}
)
"""Options that only choose among a backend's or a transform's own modes."""
_INERT_VALUE = re.compile(r"\w[\w,;+-]{0,1000}", re.ASCII)  # no path, file name or flag fits this


def left_out(backend: Backend, reference: Backend | None, settings: Settings) -> dict[str, Any]:
    """For a record: what the run was given, and the record's SPECs and options do not show."""
    sides = {"backend": names_left_out(backend), "reference": names_left_out(reference)}
    return {**sides, "memory_limit": settings.memory_limit}


def names_left_out(tool: Tool | None) -> list[str]:
    if not (spec := tool and tool.spec):
        return []
    given = {"via": spec.via, "python": spec.named_python}
    return [*(key for key in given if given[key]), *(f"env.{name}" for name in spec.env)]


def inherit(settings: Settings, result: Mapping[str, Any], *, to_reduce: bool = True) -> Settings:
    """Fill in what the user left open. Whatever could run or load something must be typed again."""
    transforms = _named_transforms(result)
    is_new_question = settings.transforms and not transforms  # its backend is not on trial now
    if not settings.transforms:
        settings = replace(settings, transforms=list(map(_inert_transform, transforms)))
    if not (settings.backend or settings.check_command or settings.ask or is_new_question):
        settings = replace(settings, backend=_inert_spec(result, "backend"))
    if not settings.reference and result.get("reference") is not None:
        try:
            settings = replace(settings, reference=_inert_spec(result, "reference"))
        except InputError:
            if to_reduce or not has_stored_outputs(settings, result):
                raise
    options = _part(result, "options")
    if settings.rtol is None and settings.atol is None:
        rtol, atol = (_number(options.get(name)) for name in ("rtol", "atol"))
        settings = replace(settings, rtol=rtol, atol=atol)
    if options.get("reduce_rounding") is True:
        settings = replace(settings, reduce_rounding=True)
    # Without the limit that it passed, or enough tries, the failure would pass for fixed.
    timeout = _number(options.get("timeout")) if result.get("symptom") == "hang" else None
    memory = int(_number(_part(result, "left_out").get("memory_limit")) or 0)
    repeats = 0 if to_reduce else int(_number(_part(result, "flaky").get("repeats")) or 0)
    usual = trials_needed(RATE_TO_CATCH)
    return replace(
        settings,
        timeout=settings.timeout or timeout or None,
        memory_limit=settings.memory_limit or memory or None,
        repeat=settings.repeat or (min(repeats, MOST_TRIALS) if repeats > usual else None),
    )


def has_stored_outputs(settings: Settings, result: Mapping[str, Any]) -> bool:
    """Whether the result's own outputs are the right ones for this run's inputs."""
    own_inputs = settings.inputs or settings.shapes or settings.ranges
    return result.get("has_expected_outputs") is True and not own_inputs


def reported_on(result: Mapping[str, Any]) -> str:
    version = _part(result, "versions").get("backend") or ""
    more = "".join(f", with {name}=" for name in _names_left_out(result, "backend")[:10])
    tools = [
        with_version(str(e.get("spec")), str(e.get("version") or ""))
        for e in _named_transforms(result)
    ]
    backend = with_version(str(result.get("backend")), str(version)) + more
    return printable(", then ".join([*tools, backend])[:300])


def with_version(backend: str, version: str) -> str:
    return backend if not version or f"version={version}" in backend else f"{backend} {version}"


def _named_transforms(result: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    listed = result.get("transforms") or []
    listed = listed if isinstance(listed, list) else [listed]
    entries = [each if isinstance(each, dict) else {"spec": each} for each in listed]
    return [each for each in entries if each.get("in_backend") is not True]


def _inert_transform(entry: Mapping[str, Any]) -> str:
    spec, more, version = entry.get("spec"), entry.get("left_out"), entry.get("version")
    name, inert = _name_and_inertness(spec)
    if name in TRANSFORMS and inert and not more:
        return str(spec)
    raise InputError(
        f"This result was made with --transform {str(spec)[:300]!a}"
        + printable(f" and {str(more)[:200].strip('[]')}" if more else "")
        + printable(f", on release {str(version)[:100]}" if version else "")
        + ". Commands, files, releases and variables are never taken from a result: read it, and "
        "if you trust it, give each --transform yourself."
        + f" To ask whether the installed {name} fails too, give --transform {name}."
        * (name in TRANSFORMS)
    )


def _name_and_inertness(spec: object) -> tuple[str, bool]:
    """A SPEC's name, and whether its options can run or load nothing."""
    name, _, rest = spec.partition(":") if isinstance(spec, str) else ("", "", "")
    pairs = [item.partition("=") for item in re.split(r",(?=[^,=]*=)", rest) if item]
    inert = all(key in INERT_OPTIONS and _INERT_VALUE.fullmatch(value) for key, _, value in pairs)
    return name, inert


def _inert_spec(result: Mapping[str, Any], side: str) -> str:
    spec = result.get(side)
    name, inert = _name_and_inertness(spec)
    if name == "ort-web" and nearby_node_modules():  # which may have come with the result
        inert = False
    more = _names_left_out(result, side)
    if name in BUILT_IN and inert and not more:
        return str(spec)
    version = _part(result, "versions").get(side)
    raise InputError(
        f"This result was made with --{side} {str(spec)[:300]!a}"
        + "".join(printable(f" and {str(each)[:100]}=") for each in more[:10])
        + printable(f", on release {str(version)[:100]}" if version else "")
        + ". Commands, paths, adapters, releases, variables and extra flags are never taken from "
        f"a file: read it, and if you trust it, give --{side} yourself."
        + f" To ask whether the installed {name} fails too, give --{side} {name}."
        * (name in BUILT_IN and side == "backend")
    )


def _names_left_out(result: Mapping[str, Any], side: str) -> list[Any]:
    if isinstance(names := _part(result, "left_out").get(side), list):
        return names
    # A record without that key still shows two environments, by two releases of one runtime.
    versions, sides = _part(result, "versions"), ("backend", "reference")
    one_runtime = len({str(result.get(each)).partition(":")[0] for each in sides}) == 1
    two_releases = versions.get("backend") != versions.get("reference")
    return ["python"] if one_runtime and two_releases else []


def _part(result: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return part if isinstance(part := result.get(key), dict) else {}


def _number(value: object) -> float | None:
    return float(value) if isinstance(value, float | int) and 0 <= value < 1e30 else None
