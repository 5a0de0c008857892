"""Prints figures as Markdown, with the machine that they were taken on."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

import psutil

from reducer import __version__


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|" + "---|" * len(titles), flush=True)


def print_row(*cells: object) -> None:
    texts = (f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells)
    print("|", " | ".join(" ".join(text.split()).replace("|", r"\|") for text in texts), "|")
    print(end="", flush=True)


def print_machine(*packages: str) -> None:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = (f"{name} {metadata.version(name)}" for name in ("onnxruntime", "onnx", *packages))
    print(
        f"{named[1] if named else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}; "
        f"load average {os.getloadavg()[0]:.1f} at the start.\n"
        f"Python {platform.python_version()}, onnx-reduce {__version__}, {', '.join(versions)}."
    )


def seconds(value: float) -> str:
    return f"{value:.2f} s" if value < 10 else f"{value:.1f} s"


def size(count: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= scale:
            return f"{count / scale:.3g} {unit}"
    return f"{count} B"


def yes_or_no(holds: bool) -> str:
    return "yes" if holds else "NO"
