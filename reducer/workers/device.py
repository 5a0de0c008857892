"""The GPU or other device that a backend runs on."""

from collections.abc import Iterable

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

    @property
    def note(self) -> str:
        driver = f", with the driver {self.driver}" * bool(self.driver)
        doubt = " That is a software driver, and a GPU may behave otherwise." * self.software
        return f"It ran on {self.name}{driver}.{doubt}"


def jobs_on(devices: Iterable[Device | None], model_bytes: int, most: int) -> int:
    """Running out of a device's memory would pass for a failure, so one if it is not known."""
    for device in devices:
        if device and not device.software:
            spare = (device.free_bytes or 0) - FRESH_PROCESSES * PROCESS_BYTES
            most = min(most, spare // (HEAPS * PROCESS_BYTES + 6 * model_bytes))
    return max(1, most)


def device_of(workers: Workers, backend: Backend | None) -> Device | None:
    """None for a backend that runs on the CPU, or does not say."""
    if not (backend and (said := workers.call(backend, "device", backend.options))):
        return None
    try:
        return msgspec.convert(said, Device)
    except msgspec.ValidationError as error:
        raise InputError(f"What device() of {backend.label} returns is wrong: {error}.") from None
