"""Converts a model to float16 with a peer of `repair --to`, in an interpreter that has it.

python benchmarks/precision_peers.py TOOL MODEL INPUTS RTOL ATOL TARGET
"""

import sys

import numpy as np
import onnx


def main(tool: str, model: str, inputs: str, rtol: str, atol: str, target: str) -> None:
    if tool == "auto_convert_mixed_precision":
        from onnxconverter_common import auto_convert_mixed_precision

        converted = auto_convert_mixed_precision(
            onnx.load(model),
            dict(np.load(inputs)),
            rtol=float(rtol),
            atol=float(atol),
            keep_io_types=True,
        )
    else:
        from modelopt.onnx.autocast import convert_to_mixed_precision

        limits = {} if tool == "AutoCast" else {"data_max": 65504}
        converted = convert_to_mixed_precision(
            model, keep_io_types=True, calibration_data=inputs, providers=["cpu"], **limits
        )
    onnx.save(converted, target)


if __name__ == "__main__":
    main(*sys.argv[1:])
