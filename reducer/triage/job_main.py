"""The process that reduces one model after another, and keeps its backends warm between them."""

import contextlib
import os
import shutil
import traceback
from dataclasses import replace
from pathlib import Path

from reducer import api
from reducer.commands.fetching import fetch_releases
from reducer.commands.result import Result
from reducer.commands.settings import Settings
from reducer.errors import FarSideError, InputError
from reducer.oracle.fallback import NOT_TESTED, DeviceUnused
from reducer.triage.job import BUNDLE, JobFailed, JobResult, Options, Task, write_job_result
from reducer.workers import wire
from reducer.workers.assembly import backend_of
from reducer.workers.device import device_of, jobs_on
from reducer.workers.fork_server import ForkServer
from reducer.workers.process import Host
from reducer.workers.scratch import Scratch
from reducer.workers.workers import Workers

TYPICAL_MODEL_BYTES = 2**27
MODELS_PER_WORKER = 100  # bounds what a backend can leak
FRAMES_SHOWN = 6
_HARMLESS = ("agrees", "rounding", "untested", "unreadable", "mismatch", "error", "overflow")
"""After any other end, a worker's heap may be damaged, and must not mislead the next model."""


class Reducer:
    def __init__(self, memory_limit: int | None) -> None:
        self._scratch = Scratch()  # its janitor clears up once this process is gone
        limit = memory_limit and memory_limit * 2**20
        self._workers = Workers(Host(self._scratch, limit, fork_server=ForkServer(self._scratch)))
        self._served = 0

    def versions(self, options: Options) -> dict[str, str]:
        """Raises InputError where a side cannot be used."""
        backend = backend_of(options["backend"], options.get("transforms", ()))
        reference = backend_of(options["reference"])
        # On a cluster, this is the first that the machine hears of them.
        fetch_releases(*backend.specs, *reference.specs, say=print)
        for tool in (*backend.transforms, *reference.transforms):
            self._workers.traits(tool)
        tools = {f"transform {at}": each for at, each in enumerate(backend.named_transforms, 1)}
        tools = {"backend": backend, "reference": reference, **tools}
        return {name: self._workers.traits(tool).version for name, tool in tools.items()}

    def fit(self, options: Options, most: int) -> int:
        """How many jobs there is room for on the devices of the two sides."""
        sides = (backend_of(options[side]) for side in ("backend", "reference"))
        devices = (device_of(self._workers, side) for side in sides)
        return jobs_on(devices, TYPICAL_MODEL_BYTES, most)

    def reduce(self, task: Task, folder: Path, entry: Path) -> None:
        was_warm, result = self._served > 0, self._attempt(task, folder, entry)
        if result.status == "unconfirmed" and was_warm:  # an earlier model may be to blame
            result = self._attempt(task, folder, entry)
        write_job_result(entry, result)

    def _attempt(self, task: Task, folder: Path, entry: Path) -> JobResult:
        self.versions(task.options)  # a backend that is missing is not the model's fault
        work = self._scratch.new_path("job")
        settings = Settings(
            **task.options,
            model=folder / task.model,
            inputs=[folder / name for name in task.inputs],
            output=work / BUNDLE,
            jobs=1,
            workers=self._workers,
        )
        end = "fault"
        try:
            result = _reduce(settings, task.inputs_optional)
            end = result.kind or result.status
            return _keep(result, entry)
        except DeviceUnused as error:
            end = "untested"
            return JobResult("untested", str(error))
        except InputError as error:
            end = "unreadable"
            said = str(error).removeprefix(f"{settings.model}: ")
            return JobResult("unreadable", said.replace(f"{folder}{os.sep}", ""))
        finally:
            shutil.rmtree(work, ignore_errors=True)
            self._served += 1
            if end not in _HARMLESS or self._served >= MODELS_PER_WORKER:
                self._workers.close()
                self._served = 0


def _reduce(settings: Settings, inputs_optional: bool) -> Result:
    try:
        return api.run_reduce(settings, lambda event: None)[0]
    except InputError:
        if not (inputs_optional and settings.inputs):
            raise
    return _reduce(replace(settings, inputs=(), overwrite=True), False)


def _keep(result: Result, entry: Path) -> JobResult:
    record = result.typed
    inputs = os.path.basename(record.inputs)
    match result.status:
        case "reduced":
            for name in record.files:
                (entry / BUNDLE / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(result.folder / name, entry / BUNDLE / name)
            return JobResult("reduced")
        case "agrees":
            doubts = (n for n in record.notes if n.startswith("On a GPU") or n.endswith(NOT_TESTED))
            return JobResult("agrees", " ".join([f"Inputs: {inputs}.", *doubts]))
        case "rounding":
            return JobResult("rounding", record.rounding.evidence if record.rounding else "")
    return JobResult("unconfirmed", record.notes[-1])


def main(memory_limit: int | None) -> None:
    connection, reducer = wire.accept(), Reducer(memory_limit)
    with contextlib.suppress(EOFError):
        while True:
            method, arguments = connection.recv()
            try:
                connection.send(getattr(reducer, method)(*arguments))
            except InputError as error:
                connection.send(InputError(str(error)))
            except FarSideError as error:
                connection.send(JobFailed(str(error)))
            except Exception as error:
                frames = traceback.format_tb(error.__traceback__, limit=-FRAMES_SHOWN)
                said = f"{type(error).__name__}: {error}\n{''.join(frames)}"
                connection.send(JobFailed(f"A fault of our own; please report it. {said}"))
