"""Ends processes and removes paths. A leaf, which the janitor loads too."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Collection

RUN_VARIABLE = "ONNX_REDUCE_RUN"
"""Names the temporary folder of the run that started a process, or that process's ancestor."""


def end_group(leader: int) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(leader)], capture_output=True)
    else:
        with contextlib.suppress(OSError):
            os.killpg(leader, signal.SIGKILL)


def end_strays(folders: Collection[str]) -> None:
    """Ends the processes that have left their group and lost their parent, as a daemon does.

    Only their variables still tell whose they are. A forked worker has its own TMPDIR instead.
    """
    marks = [
        os.fsencode(f"\0{mark}")
        for folder in folders
        for mark in (f"{RUN_VARIABLE}={folder}\0", f"TMPDIR={folder}/")
    ]
    ended: set[str] = set()
    for _ in range(20):  # one may start another meanwhile
        before = len(ended)
        for pid in set(filter(str.isdigit, os.listdir("/proc"))) - ended:
            with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb", 0) as file:
                variables = b"\0" + file.read()
                if any(mark in variables for mark in marks):
                    os.kill(int(pid), signal.SIGKILL)
                    ended.add(pid)
        if len(ended) == before:
            return


def remove(path: str) -> None:
    for _ in range(20):  # a process that was just killed may still finish a write
        shutil.rmtree(path, ignore_errors=True)
        with contextlib.suppress(OSError):
            os.unlink(path)
        if not os.path.lexists(path):
            return
        time.sleep(0.05)


def clear(entries: Collection[int | str]) -> None:
    """Ends the process groups and their strays, and then removes the paths."""
    paths = [entry for entry in entries if isinstance(entry, str)]
    for entry in entries:
        if isinstance(entry, int):
            end_group(entry)
    if sys.platform == "linux" and os.path.isdir("/proc"):
        end_strays(paths)
    for path in paths:
        remove(path)
