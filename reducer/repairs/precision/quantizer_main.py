"""An adapter whose one run calibrates and quantizes a model with `onnxruntime.quantization`.

A leaf, since ONNX Runtime may be installed only for the workers. Its feeds are several sets at
once: "0/x" is the input x of the first.
"""

from __future__ import annotations

import logging
import os
import types
from typing import Any

COMPILES_IN_RUN = True


def compile(model: str, options: dict[str, str]) -> tuple[str, dict[str, str]]:
    return model, options


def run(compiled: tuple[str, dict[str, str]], feeds: dict[str, Any]) -> list[None]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnx
    from onnxruntime import quantization

    path, options = compiled
    sets: dict[str, dict[str, Any]] = {}
    for key, value in feeds.items():
        number, _, name = key.partition("/")
        sets.setdefault(number, {})[name] = value
    batches = iter(list(sets.values()) or [{}])
    logging.disable(logging.WARNING)  # it asks for pre-processing, every time
    model = onnx.load(path)  # the quantizer writes beside the file that it is given
    outputs = len(model.graph.output)
    onnx.save(model, "given.onnx", save_as_external_data=True)
    del model
    quantization.quantize_static(
        "given.onnx",
        options["target"],
        types.SimpleNamespace(get_next=lambda: next(batches, None)),
        quant_format=quantization.QuantFormat.QDQ,
        op_types_to_quantize=["Conv", "Gemm", "MatMul", "Relu", "Clip"],
        activation_type=quantization.QuantType.QUInt8,  # with int8, x86 leaves some Convs unfused
        per_channel=options["per_channel"] == "1",
        # With weights of 8 bits, sums saturate on x86 processors without VNNI.
        reduce_range=True,
        use_external_data_format=True,
        extra_options={
            "OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"],
            "QDQKeepRemovableActivations": True,
        },
    )
    return [None] * outputs
