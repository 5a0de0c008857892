"""Tells a lower precision that a backend chooses on purpose from a bug."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reducer.graph.case import Case
from reducer.graph.recording import Recording
from reducer.oracle.cure import cures, fewest, precision_settings
from reducer.oracle.identity import Target
from reducer.oracle.observer import Observer

_TO_THE_END = 2**62  # what a Slice is given for "all", and backends clamp rightly


def with_design_cure(observer: Observer, case: Case, target: Target) -> Target:
    """With the precision settings that cure it, if any do. The search then keeps to these."""
    if not target.failure.wrong or target.failure.flaky:
        return target

    def works(chosen: Sequence[str]) -> bool:
        return bool(chosen) and cures(observer, case, target, chosen)

    settings = list(precision_settings(observer, case))
    return replace(target, cure=tuple(fewest(settings, works))) if works(settings) else target


def by_design(observer: Observer, recording: Recording, target: Target) -> str | None:
    """What the backend does on purpose, if that is the failure. `target.cure` is what ends it."""
    if not target.failure.wrong or target.failure.flaky:
        return None
    settings = precision_settings(observer, recording.case) if target.cure else {}
    # What a float's fewer bits explain was allowed for, so a failure beyond that is a bug.
    if settings.keys() >= set(target.cure) > set() and not observer.precision.of_backend(recording):
        return "; and ".join(settings[name] for name in target.cure)
    wide = _beyond_32_bits(recording, target.failure.outputs)
    if wide and observer.precision.narrows_int64(recording.case.store):
        return f"it computes int64 in 32 bits, which cannot hold the values of {wide}"
    return None


def _beyond_32_bits(recording: Recording, outputs: Sequence[str]) -> str | None:
    flow = recording.flow
    for node in flow.in_order(flow.cone(outputs)):
        for name in filter(recording.has, (*flow.reads[node], *flow.writes[node])):
            value = recording.value(name)
            if isinstance(value, np.ndarray) and value.dtype == np.int64:
                size = np.abs(value.astype(np.float64))
                if ((size > 2**31) & (size < _TO_THE_END)).any():
                    return name
    return None
