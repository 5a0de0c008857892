"""How much work this machine can do at a time."""

import os

import psutil


def jobs_that_fit(bytes_each: int) -> int:
    """One for each core that we may use, as far as the free memory goes; at least one."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(cores or 1, psutil.virtual_memory().available // bytes_each))
