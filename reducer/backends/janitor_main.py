"""Outlives the reducer, however it ends, to stop its workers and remove its temporary files.

A leaf. It reads one JSON entry a line, `[add, process group or path]`, until its input closes.
"""

import contextlib
import json
import os
import shutil
import signal
import sys
import time


def end_group(leader: int) -> None:
    if sys.platform == "win32":
        import subprocess

        subprocess.run(["taskkill", "/F", "/T", "/PID", str(leader)], capture_output=True)
    else:
        with contextlib.suppress(OSError):
            os.killpg(leader, signal.SIGKILL)


def remove(path: str) -> None:
    for _ in range(20):  # a process that was just killed may still finish a write
        shutil.rmtree(path, ignore_errors=True)
        with contextlib.suppress(OSError):
            os.unlink(path)
        if not os.path.lexists(path):
            return
        time.sleep(0.05)


def main() -> None:
    entries: set[int | str] = set()
    for line in sys.stdin:
        with contextlib.suppress(ValueError):  # the last line may be torn
            add, entry = json.loads(line)
            (entries.add if add else entries.discard)(entry)
    for entry in sorted(entries, key=lambda entry: isinstance(entry, str)):
        if isinstance(entry, int):
            end_group(entry)
        else:
            remove(entry)


if __name__ == "__main__":
    main()
