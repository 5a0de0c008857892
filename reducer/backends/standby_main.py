"""A new interpreter that imports what a script will need, and then waits to be told the script.

A leaf. It runs no model before the script does. The script's command line is one line of JSON.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import sys


def main(adapter: str) -> None:
    os.dup2(2, 1)
    del sys.path[0]
    gc.disable()  # imports make no garbage
    with contextlib.suppress(Exception):  # the script meets it again, and reports it
        importlib.import_module("onnx")
        runpy.run_path(adapter)["preload"]()
    gc.freeze()
    gc.enable()
    sys.argv = json.loads(sys.stdin.readline())
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as end:
        sys.stdout.flush()
        os._exit(int(end.code or 0))


if __name__ == "__main__":
    main(sys.argv[1])
