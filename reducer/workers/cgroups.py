"""The limits that a container, a batch scheduler or systemd sets, through Linux's control groups.

The machine's own figures do not show them. Both versions of the interface are read.
"""

import contextlib
import functools
import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PROCESS = Path("/proc/self")
_MEMORY_FILES = (  # the limit, the use, and the prefix of the keys in memory.stat
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def cores() -> float:
    """The quota of processor time, in cores. Like the others, it is infinite if there is none."""
    quotas = [math.inf]
    for group in _groups("cpu"):
        words = _words(group, "cpu.max") or _words(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdigit():  # not "max" or -1
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas)


def memory_bytes() -> float:
    return min((limit for limit, _ in _memory()), default=math.inf)


def available_bytes() -> float:
    return min((limit - used for limit, used in _memory()), default=math.inf)


def _memory() -> Iterator[tuple[int, int]]:
    """Each limit, and what is used of it apart from cached files, which can be given up."""
    for group in _groups("memory"):
        for limit_file, use_file, prefix in _MEMORY_FILES:
            limit, use = ("".join(_words(group, name)) for name in (limit_file, use_file))
            if limit.isdigit():
                words = _words(group, "memory.stat")
                counts = dict(zip(words[::2], words[1::2], strict=False))
                cached = (counts.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
                yield int(limit), max(0, int(use or 0) - sum(map(int, cached)))


@functools.cache
def _groups(controller: str) -> list[Path]:
    """The folders of our group and of those above it, whose limits hold for us too."""
    ours = {  # version 2 has a single hierarchy, which names no controller
        "cgroup" if names else "cgroup2": PurePosixPath(path)
        for names, path in re.findall(r"^\d+:([^:\n]*):(.*)", _text(PROCESS / "cgroup"), re.M)
        if not names or controller in names.split(",")
    }
    mounts = re.findall(
        r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$", _text(PROCESS / "mountinfo"), re.M
    )
    groups = []
    for root, top, kind, options in mounts:
        if kind in ours and (kind == "cgroup2" or controller in options.split(",")):
            with contextlib.suppress(ValueError):  # this mount shows other groups
                below = ours[kind].relative_to(_unescaped(root))
                groups += [Path(_unescaped(top), each) for each in (below, *below.parents)]
    return groups


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)


def _words(group: Path, *names: str) -> list[str]:
    return [word for name in names for word in _text(group / name).split()]


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
