"""Which of the built-in backends can be used on this machine."""

import contextlib
import runpy
from dataclasses import dataclass

from reducer.errors import InputError
from reducer.workers.process import Host
from reducer.workers.scratch import Scratch
from reducer.workers.spec import BUILT_IN, Spec, parse_spec
from reducer.workers.worker import Worker


@dataclass(frozen=True)
class Availability:
    name: str
    usable: bool
    version: str
    install: str
    problem: str = ""


def survey_backends() -> list[Availability]:
    """Each is tried in a worker of its own, and all of them start side by side."""
    with contextlib.ExitStack() as stack:
        host = Host(stack.enter_context(contextlib.closing(Scratch())))
        specs = [parse_spec(name) for name in BUILT_IN]
        workers = {
            spec.name: stack.enter_context(contextlib.closing(Worker(spec, host)))
            for spec in specs
            if spec.release is None or spec.release.is_fetched
        }
        return [_availability(spec, workers.get(spec.name)) for spec in specs]


def _availability(spec: Spec, worker: Worker | None) -> Availability:
    if worker is None:
        problem = "ONNX Runtime is not installed. The first run fetches a private copy."
        return Availability(spec.name, False, "", _install_advice(spec), problem)
    note = "ONNX Runtime is not installed, so this is a private copy." if spec.release else ""
    try:
        return Availability(spec.name, True, worker.traits.version, worker.traits.install, note)
    except InputError as error:
        problem = str(error).splitlines()[0].partition(" To get it: ")[0]
        return Availability(spec.name, False, "", _install_advice(spec), problem)


def _install_advice(spec: Spec) -> str:
    """A built-in adapter loads without its backend."""
    return str(runpy.run_path(str(spec.adapter))["INSTALL"])
