"""Runs a command, and measures what it and its children use."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

SAMPLE_SECONDS = 0.05
_GONE = (psutil.Error, OSError)  # processes and files vanish while we look at them


@dataclass
class Usage:
    code: int | None = None
    """The exit status; None if the time limit ended the command."""
    output: str = ""
    seconds: float = 0.0
    own_cpu_seconds: float = 0.0
    own_memory: int = 0
    """The kernel's high-water mark of the process's resident bytes, mapped files included."""
    tree_memory: int = 0
    """The largest sampled sum over the process tree, with shared pages counted once."""
    disk: int = 0


def measure(
    argv: Sequence[str | Path],
    cwd: Path,
    *,
    env: Mapping[str, str] | None = None,
    limit: float | None = None,
    watched: Path | None = None,
    sampled: bool = True,
) -> Usage:
    """`watched` is the folder whose peak size is wanted.

    Sampling memory takes a share of a core, and so slows a command that uses all of them.
    """
    usage, done = Usage(), threading.Event()
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = psutil.Popen(
            list(map(str, argv)),
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

        def watch() -> None:
            while not done.wait(SAMPLE_SECONDS):
                if sampled:
                    _sample(process, usage, watched)
                if limit is not None and time.perf_counter() - started > limit:
                    os.killpg(process.pid, signal.SIGKILL)

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            # Not yet reaped, the process still shows its own CPU time apart from its children's.
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
            usage.seconds = time.perf_counter() - started
            usage.own_cpu_seconds = sum(process.cpu_times()[:2])
        finally:
            done.set()
            watcher.join()
            os.killpg(process.pid, signal.SIGKILL)
            code = process.wait()
        usage.code = None if limit is not None and usage.seconds > limit else code
        log.seek(0)
        usage.output = log.read().decode(errors="replace")
    return usage


def _sample(root: psutil.Process, usage: Usage, watched: Path | None) -> None:
    family, resident = [root, *root.children(recursive=True)], 0
    for process in family:
        with contextlib.suppress(*_GONE):
            resident += process.memory_full_info().pss
    usage.tree_memory = max(usage.tree_memory, resident)
    if peak := re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{root.pid}/status").read_text()):
        usage.own_memory = int(peak[1]) * 1024
    if watched:
        usage.disk = max(usage.disk, _disk_bytes(watched, family))


def _disk_bytes(folder: Path, family: Sequence[psutil.Process]) -> int:
    """A file that was deleted while mapped has no name, but still takes its room."""
    sizes: dict[int, int] = {}
    for process in family:
        with contextlib.suppress(*_GONE):
            for line in Path(f"/proc/{process.pid}/maps").read_text().splitlines():
                if line.endswith("(deleted)") and str(folder) in line:
                    span, _, _, _, inode = line.split()[:5]
                    start, end = (int(address, 16) for address in span.split("-"))
                    sizes[int(inode)] = end - start
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(*_GONE):
                status = os.lstat(os.path.join(parent, name))
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())
