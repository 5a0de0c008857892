"""Tells a lower precision that a backend chooses on purpose from a bug."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from reducer.files.models import structure
from reducer.files.refusal import Refusal
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.recording import Recording
from reducer.graph.sources import sources_of, with_arrays
from reducer.oracle.checker import Checker
from reducer.oracle.cure import cures, fewest, precision_settings
from reducer.oracle.overflow import Overflow, find_overflow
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
    overflow = overflow_once_converted(checker, recording.case, signature.failure.outputs)
    if overflow and not overflow.hidden and overflow.effects.keys() >= {*signature.failure.outputs}:
        return f"the converted model overflows: {overflow}. Keep that node in float32"
    wide = _beyond_32_bits(recording, signature.failure.outputs)
    if wide and checker.precision.narrows_int64(recording.case.store):
        return f"it computes int64 in 32 bits, which cannot hold the values of {wide}"
    narrow = _with_7_bit_weights(recording.case)
    saturates = narrow and checker.precision.saturates_int8(narrow.store)
    if narrow and saturates and cures(checker, narrow, signature, ()):
        return (
            "it adds pairs of 8-bit products in 16 bits on this processor, which saturates. It is "
            "right with the weights cut to 7 bits, so quantize with reduce_range"
        )
    return None


def overflow_once_converted(
    checker: Checker, case: Case, outputs: Sequence[str]
) -> Overflow | None:
    """Where the backend's transforms make a float16 model of the case."""
    made = checker.transformed(case)
    if not isinstance(made, Case) or checker.loss(case).half != TensorProto.FLOAT16:
        return None
    model = made.copy_model()
    structure.name_nodes(list(walk.all_nodes(model)))
    try:
        structure.sort_nodes(model)
    except Refusal:
        return None
    alone = checker.with_backend(checker.sides.backend.alone)
    return find_overflow(alone, made.with_model(model), outputs)


def _with_7_bit_weights(case: Case) -> Case | None:
    signed = (each for each in sources_of(case) if each.tensor.data_type == TensorProto.INT8)
    weights = {each.index: case.store.get(each.tensor) for each in signed if each.size > 1}
    halved = {at: each // 2 for at, each in weights.items() if each.min() < -64 or each.max() > 64}
    return with_arrays(case, halved) if halved else None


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
