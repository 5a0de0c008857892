"""How much work this machine, or our container on it, can do at a time."""

import math
import os

import psutil

from reducer.workers import cgroups


def jobs_that_fit(bytes_each: int) -> int:
    """One for each core that we may use, as far as the free memory goes; at least one."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = math.ceil(min(cores or 1, cgroups.cores()))
    free_bytes = min(psutil.virtual_memory().available, cgroups.available_bytes())
    return max(1, min(cores, int(free_bytes // bytes_each)))
