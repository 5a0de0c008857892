"""How much work this machine, or our container on it, can do at a time."""

import math
import os
import sys

from reducer.workers import cgroups


def jobs_that_fit(bytes_each: int) -> int:
    """One for each core that we may use, as far as the free memory goes; at least one."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = math.ceil(min(cores or 1, cgroups.cores()))
    jobs = max(1, int(min(cores, cgroups.available_bytes() / bytes_each)))
    if _unused_bytes() >= jobs * bytes_each:
        return jobs
    import psutil  # it also counts the caches that can be given up, but is slow to import

    return max(1, min(jobs, psutil.virtual_memory().available // bytes_each))


def _unused_bytes() -> int:
    if sys.platform != "linux":
        return 0
    return os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
