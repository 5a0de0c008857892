"""Tells a lower precision that a backend chooses on purpose from a bug."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reducer.graph.case import Case
from reducer.graph.recording import Recording
from reducer.oracle.checker import Checker
from reducer.oracle.cure import cures, fewest, precision_settings
from reducer.oracle.signature import Signature

_TO_THE_END = 2**62  # what a Slice is given for "all", and backends clamp rightly


def with_design_cure(checker: Checker, case: Case, signature: Signature) -> Signature:
    """With the precision settings that cure it, if any do. The search then keeps to these."""
    if not signature.failure.wrong or signature.failure.flaky:
        return signature

    def works(chosen: Sequence[str]) -> bool:
        return bool(chosen) and cures(checker, case, signature, chosen)

    settings = list(precision_settings(checker, case))
    return replace(signature, cure=tuple(fewest(settings, works))) if works(settings) else signature


def by_design(checker: Checker, recording: Recording, signature: Signature) -> str | None:
    """What the backend does on purpose, if that is the failure. `signature.cure` ends it."""
    if not signature.failure.wrong or signature.failure.flaky:
        return None
    settings = precision_settings(checker, recording.case) if signature.cure else {}
    # What a float's fewer bits explain was allowed for, so a failure beyond that is a bug.
    if settings.keys() >= set(signature.cure) > set() and not checker.precision.of_backend(
        recording
    ):
        return "; and ".join(settings[name] for name in signature.cure)
    wide = _beyond_32_bits(recording, signature.failure.outputs)
    if wide and checker.precision.narrows_int64(recording.case.store):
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
