"""The least that any reducer must do: run the original on each side, and the final case once.

Started by path with the arguments BACKEND REFERENCE MODEL INPUTS [FINAL_MODEL FINAL_INPUTS].
"""

import contextlib
import runpy
import sys
from pathlib import Path

import numpy as np


def main(backend: str, reference: str, model: str, inputs: str, *final: str) -> None:
    run = runpy.run_path(str(Path(__file__).with_name("lean_check.py")))["run"]
    run(reference, model, np.load(inputs).get)
    for path, values in filter(None, ((model, inputs), final)):
        with contextlib.suppress(Exception):  # the failure may be an error
            run(backend, path, np.load(values).get)


if __name__ == "__main__":
    main(*sys.argv[1:])
