"""A new interpreter that imports what a script will need, and then waits to be told the script.

A leaf, for Linux. It runs no model before the script does. It is told the command line in JSON.
"""

import contextlib
import gc
import importlib.util
import json
import os
import runpy
import sys


def main(adapter: str) -> None:
    os.dup2(2, 1)
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    os.nice(10)  # the search needs the cores sooner
    gc.disable()  # imports make no garbage
    with contextlib.suppress(Exception):  # the script meets it again, and reports it
        importlib.import_module("onnx")
        spec = importlib.util.spec_from_file_location("adapter", adapter)  # runpy would compile it
        assert spec is not None and spec.loader is not None
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        module.preload()
    gc.freeze()
    gc.enable()
    sys.argv = json.loads(sys.stdin.readline())
    os.setsid()  # now it has children to be ended with; so far, the end of its input would do
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if len(os.listdir("/proc/self/task")) > 1:  # the script forks, which would lose the others
        os.execv(sys.executable, [sys.executable, *sys.argv])
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as end:
        sys.stdout.flush()
        os._exit(int(end.code or 0))


if __name__ == "__main__":
    main(sys.argv[1])
