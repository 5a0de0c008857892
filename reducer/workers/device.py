"""The GPU or other device that a backend runs on."""

import math

import msgspec

from reducer.errors import InputError
from reducer.workers.backend import Backend
from reducer.workers.workers import HEAPS, Workers

PROCESS_BYTES = 2**29
"""An allowance for what a process holds on a device without any model, such as a CUDA context."""
FRESH_PROCESSES = 3  # beside the workers: one at work, the next, and repro.py


class Device(msgspec.Struct, frozen=True):
    """As an adapter's `device` describes it."""

    name: str
    driver: str = ""
    libraries: tuple[str, ...] = ()
    free_bytes: int | None = None
    software: bool = False
    """The processor does its work, in the machine's own memory."""

    def __str__(self) -> str:
        return self.name + f", with the driver {self.driver}" * bool(self.driver)

    def jobs_that_fit(self, model_bytes: int) -> float:
        """Running out of its memory would pass for a failure, so one job where that is unknown."""
        if self.software:
            return math.inf
        spare = (self.free_bytes or 0) - FRESH_PROCESSES * PROCESS_BYTES
        return max(1, spare // (HEAPS * PROCESS_BYTES + 6 * model_bytes))


def device_of(workers: Workers, backend: Backend | None) -> Device | None:
    """None for a backend that runs on the CPU, or does not say."""
    if not (backend and (said := workers.call(backend, "device", backend.options))):
        return None
    try:
        return msgspec.convert(said, Device)
    except msgspec.ValidationError as error:
        raise InputError(f"What device() of {backend.label} returns is wrong: {error}.") from None
