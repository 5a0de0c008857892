"""`python -m reducer` is the same as `onnx-reduce`."""

import sys

from reducer.cli.main import program

if __name__ == "__main__":
    sys.exit(program())
