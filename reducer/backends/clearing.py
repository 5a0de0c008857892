"""Ends process groups and removes paths. A leaf, which the janitor loads too."""

import contextlib
import os
import shutil
import signal
import sys
import time
from collections.abc import Iterable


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


def clear(entries: Iterable[int | str]) -> None:
    """Ends the process groups, and then removes the paths."""
    for entry in sorted(entries, key=lambda entry: isinstance(entry, str)):
        if isinstance(entry, int):
            end_group(entry)
        else:
            remove(entry)
