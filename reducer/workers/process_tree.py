"""Looks at a process together with its descendants."""

import contextlib
from collections.abc import Iterator

import psutil

from reducer.workers import cgroups


def resident_bytes(pid: int) -> int:
    total = 0
    for process in _tree(pid):
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def machine_bytes() -> int:
    """All the memory that there is for us: the machine's, or else our container's."""
    return int(min(psutil.virtual_memory().total, cgroups.memory_bytes()))


@contextlib.contextmanager
def killing_afterwards(pid: int) -> Iterator[None]:
    """Lists the tree first, since the end of a process cuts its children loose."""
    listed = _tree(pid)
    yield
    for process in listed:
        with contextlib.suppress(psutil.Error):
            process.kill()


def _tree(pid: int) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    return []
