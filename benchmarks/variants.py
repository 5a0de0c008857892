"""Real exports in the precisions in which people ship them, made with ONNX Runtime's own tools."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from benchmarks.hub import KOKORO, MINILM, PIPER, QUANTIZED_MINILM, Export, Inputs

Convert = Callable[[onnx.ModelProto, Export, Path], onnx.ModelProto]


def _as_published(model: onnx.ModelProto, export: Export, folder: Path) -> onnx.ModelProto:
    return model


def _in_float16(model: onnx.ModelProto, export: Export, folder: Path) -> onnx.ModelProto:
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    converted = OnnxModel(convert_float_to_float16(model, keep_io_types=True))
    converted.topological_sort()
    return onnx.ModelProto.FromString(converted.model.SerializeToString())


def _statically_quantized(model: onnx.ModelProto, export: Export, folder: Path) -> onnx.ModelProto:
    """With 7-bit weights, as ONNX Runtime advises for processors on which 8 bits saturate."""
    from onnxruntime import quantization

    batches = (export.draw_inputs(np.random.default_rng(seed)) for seed in range(100, 104))
    reader = type("Reader", (), {"get_next": lambda self: next(batches, None)})()
    logging.disable(logging.WARNING)
    quantization.quantize_static(
        model,
        folder / "quantized.onnx",
        reader,
        op_types_to_quantize=["MatMul"],
        activation_type=quantization.QuantType.QUInt8,
        reduce_range=True,
    )
    return onnx.load(folder / "quantized.onnx")


def _without_noise(rng: np.random.Generator) -> Inputs:
    """A plain comparison of outputs needs a model that draws no random numbers."""
    return PIPER.draw_inputs(rng) | {"scales": np.array([0, 1, 0], np.float32)}


_LONG_MINILM = replace(MINILM, draw_inputs=QUANTIZED_MINILM.draw_inputs)
_QUIET_PIPER = replace(PIPER, draw_inputs=_without_noise)

VARIANTS: dict[str, tuple[Export, Convert]] = {
    "minilm-float32": (_LONG_MINILM, _as_published),
    "minilm-float16": (_LONG_MINILM, _in_float16),
    "minilm-int8-dynamic": (QUANTIZED_MINILM, _as_published),
    "minilm-int8-static": (_LONG_MINILM, _statically_quantized),
    "piper-float32": (_QUIET_PIPER, _as_published),
    "piper-float16": (_QUIET_PIPER, _in_float16),
    "kokoro-float32": (KOKORO, _as_published),
    "kokoro-int8-dynamic": (replace(KOKORO, file=QUANTIZED_MINILM.file), _as_published),
}
