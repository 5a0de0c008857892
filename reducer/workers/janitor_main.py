"""Outlives a reducer that is killed, to stop its workers and remove its temporary files.

A leaf. It reads one JSON entry a line, `[add, process group or path]`, until its input closes.
"""

import contextlib
import json
import os
import runpy
import sys


def main() -> None:
    entries: set[int | str] = set()
    for line in sys.stdin.buffer:
        with contextlib.suppress(ValueError):  # the last line may be torn
            add, entry = json.loads(line)
            (entries.add if add else entries.discard)(entry)
    runpy.run_path(os.path.join(os.path.dirname(__file__), "clearing.py"))["clear"](entries)


if __name__ == "__main__":
    main()
