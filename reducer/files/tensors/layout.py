"""Finds the sets of values in the dicts and lists that harnesses save."""

from collections.abc import Mapping

import numpy as np

from reducer.files.elements import wrappers_of
from reducer.files.refusal import Refusal
from reducer.files.tensors.found import Bundle, Item, Wanted, ready

_SECTIONS = {
    "input": ("input", "inputs", "feed", "feeds", "feed_dict"),
    "output": ("output", "outputs", "expected"),
}


def bundles_in(saved: object, origin: str, wanted: Wanted, hint: str = "") -> list[Bundle]:
    saved = _section(saved, wanted)
    if _is_bare_map(saved, wanted):
        return [Bundle(origin, unnamed=[ready(origin, saved)], loose=True)]
    if isinstance(saved, Mapping):
        return [
            by_name(
                {str(key): ready(origin, value) for key, value in saved.items()}, origin, wanted
            )
        ]
    if isinstance(saved, list) and saved and all(isinstance(each, Mapping) for each in saved):
        if len(saved) == 1:
            return bundles_in(saved[0], origin, wanted)
        return [
            bundle
            for number, each in enumerate(saved, 1)
            for bundle in bundles_in(_flat(each, wanted), f"{origin}, set {number}", wanted)
        ]
    one_sequence = [each.HasField("sequence_type") for each in wanted.types.values()] == [True]
    if isinstance(saved, list) and saved and not one_sequence:
        has_arrays = any(isinstance(each, np.ndarray) and each.ndim for each in saved)
        if has_arrays or (len(saved) == len(wanted.types) > 1 and not hint):
            return [Bundle(origin, unnamed=[ready(origin, each) for each in saved])]
    return [Bundle(origin, unnamed=[Item(origin, lambda declared: saved, hint)], loose=True)]


def by_name(items: dict[str, Item], origin: str, wanted: Wanted) -> Bundle:
    """Keys such as numpy's arr_0, arr_1 are positions, unless the model has those names."""
    if not items:
        raise Refusal("it holds no tensors. Save it again, with a value for each name.")
    if not any(name in wanted for name in items):
        for pattern in ("arr_{}", "{}"):
            keys = [pattern.format(position) for position in range(len(items))]
            if set(keys) == set(items) and not any(map(wanted.is_tensor, keys)):
                return Bundle(origin, unnamed=[items[key] for key in keys], loose=len(keys) == 1)
    return Bundle(origin, items)


def _is_bare_map(saved: object, wanted: Wanted) -> bool:
    """Whether a dict, or a list of them, is itself the one value that is wanted."""
    wrappers = [wrappers_of(declared) for declared in wanted.types.values()]
    if wrappers == [["sequence_type", "map_type"]] and isinstance(saved, list) and saved:
        saved = saved[0]
    elif wrappers != [["map_type"]]:
        return False
    return isinstance(saved, Mapping) and not any(name in wanted for name in saved)


def _section(saved: object, wanted: Wanted) -> object:
    """The wanted half of `{"input": ..., "output": ...}`. A tensor, too, may be named "input"."""
    if not isinstance(saved, Mapping):
        return saved
    # Among a model's activations, "output" is just another module.
    has_both = wanted.side == "input" or len(saved) == 1 or saved.keys() & {*_SECTIONS["input"]}
    for key in _SECTIONS[wanted.side]:
        is_map = key in wanted and wanted.type_of(key).HasField("map_type")
        if is_map and isinstance(saved.get(key), Mapping) and key not in saved[key]:
            continue
        if key in saved and (
            isinstance(saved[key], Mapping)
            or (has_both and not any(name in wanted for name in saved))
        ):
            if saved[key] is None:
                raise Refusal(f"its {key!r} is empty. Give a file that holds the {wanted.side}s.")
            return saved[key]
    return saved


def _flat(saved: Mapping[object, object], wanted: Wanted) -> object:
    """One set, which may not hold further sets: a list that holds itself would never end."""
    section = _section(saved, wanted)
    if isinstance(section, list) and any(isinstance(each, Mapping) for each in section):
        raise Refusal("its sets of values hold further sets. Save one dict of arrays per set.")
    return saved
