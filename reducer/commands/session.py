"""What `reduce` and `check` share: the user's files opened, and the backends started."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import onnx

from reducer.commands.capacity import jobs_that_fit
from reducer.commands.fetching import fetch_releases
from reducer.commands.inherited import has_stored_outputs, inherit, reported_on, with_version
from reducer.commands.settings import PathLike, Settings
from reducer.commands.stored_outputs import hold_to_stored_outputs
from reducer.errors import InputError
from reducer.files.source import Source, open_source
from reducer.graph.case import Case
from reducer.graph.store import Store
from reducer.inputs.sets import Example, input_sets
from reducer.oracle.checker import Checker
from reducer.oracle.faithful import as_judge_of_transforms, as_reference, plain_onnxruntime
from reducer.oracle.fallback import fallback_notes
from reducer.oracle.find_failure import find_failure
from reducer.oracle.finding import Finding
from reducer.oracle.setup_faults import require_sound_setup
from reducer.oracle.sides import Sides
from reducer.oracle.tolerance import Tolerances
from reducer.run_cache import clear_run_caches
from reducer.search.events import BackendOutput, Listener, Note, Phase
from reducer.workers.assembly import after, backend_of
from reducer.workers.backend import Backend
from reducer.workers.check_command import CheckCommand
from reducer.workers.device import Device, device_of, jobs_on
from reducer.workers.in_process import Person
from reducer.workers.limits import Limits
from reducer.workers.process import Host
from reducer.workers.runner import Fault, Outputs
from reducer.workers.spec import default_reference, suggestion
from reducer.workers.transform_spec import default_backend
from reducer.workers.workers import Workers

MOST_JOBS = 8


@dataclass
class Session:
    settings: Settings
    source: Source
    store: Store
    checker: Checker
    listener: Listener
    warnings: list[str]
    to_reduce: bool
    held_to_stored_outputs: bool = False
    """The model is an earlier result, and the user has named no reference or inputs."""

    @property
    def sides(self) -> Sides:
        return self.checker.sides

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            self.listener(Note(text, warning=True))

    @cached_property
    def jobs(self) -> int:
        """A check command has one file name, and a function or a person has one process."""
        if not (spec := self.sides.backend.spec):
            return 1
        if spec.via:  # our cores and memory say nothing of that machine's
            return self.settings.jobs or 1
        size = self.first_example.case.bytes
        copies = 6 + 8 * len(self.sides.backend.transforms)  # a few in each worker of one job
        fit = min(jobs_that_fit(2**30 + copies * size), MOST_JOBS)
        devices = self.device, device_of(self.checker.workers, self.sides.reference)
        return self.settings.jobs or jobs_on(devices, size, fit)

    @cached_property
    def device(self) -> Device | None:
        return device_of(self.checker.workers, self.sides.backend)

    @cached_property
    def first_example(self) -> Example:
        return next(self._examples)

    def examples(self) -> Iterator[Example]:
        return chain([self.first_example], self._examples)

    def find_failure(self) -> Finding:
        """From here on, `checker` has the sides under which it was found."""
        self.listener(Phase("confirm"))
        self.checker.workers.jobs = self.jobs
        examples = self.examples()
        if not self.sides.backend.transforms:
            self._warn_of_caveats(self.first_example.case)
        how_it_ran = [*self._meet_the_result(), *([self.device.note] if self.device else [])]
        self._require_known_outputs()
        spare = self.spare_examples()
        found = find_failure(self.checker, examples, self.warn, spare, to_reduce=self.to_reduce)
        self.checker = found.checker
        if self.sides.backend.transforms:  # only now, or a tool that hangs is waited for twice
            self._warn_of_caveats(found.case)
        found = replace(found, notes=(*found.notes, *self._on_fallbacks(found)))
        for note in (*found.example.notes, *found.notes):
            self.listener(Note(note))
        if not (self.to_reduce and found.signature):
            found = replace(found, notes=(*found.notes, *how_it_ran))
        if found.signature:
            require_sound_setup(self.checker, found.case, found.signature.failure)
        return found

    def _on_fallbacks(self, found: Finding) -> list[str]:
        backend, reference = self.sides.backend, self.sides.reference
        notes = fallback_notes(backend.label, found.case, found.fallback)
        if reference and device_of(self.checker.workers, reference):
            answer = self.checker.reference_outcome(found.case)
            left = answer.fallback if isinstance(answer, Outputs) else None
            notes += fallback_notes(reference.label, found.case, left)
        return notes

    def _require_known_outputs(self) -> None:
        outputs = [info.name for info in self.source.model.graph.output]
        for name in self.settings.only_outputs:
            if name not in outputs:
                raise InputError(
                    f"--only-output: {self.settings.model_name} has no output {name!r}."
                    f"{suggestion(name, outputs)} Its outputs: {', '.join(outputs[:20])}."
                )

    @cached_property
    def _examples(self) -> Iterator[Example]:
        given = self.settings

        def runs(example: Example) -> bool:
            """Other sizes cannot help a reference that does not even load the model."""
            answer = self.checker.reference_outcome(example.case)
            return not (isinstance(answer, Fault) and answer.stage == "run")

        sets = input_sets(
            self.source,
            self.store,
            inputs=given.inputs,
            shapes=given.shapes,
            ranges=given.ranges,
            seed=given.seed,
            runs=runs,
        )
        return (replace(each, only_outputs=tuple(given.only_outputs)) for each in sets)

    def spare_examples(self) -> Iterator[Example]:
        """Beside the user's inputs. Where none can be made, the user's are all there is."""
        if not self.first_example.generated:
            with contextlib.suppress(InputError):
                bare, seed = replace(self.source, data_sets=()), self.settings.seed
                yield from input_sets(bare, self.store, inputs=(), shapes={}, ranges={}, seed=seed)

    def _meet_the_result(self) -> list[str]:
        """Where the model is an earlier result: says how this run stands to that one."""
        result, checker = self.source.result, self.checker
        if not result or result.get("status") != "reduced":
            return []
        tools = *self.sides.backend.named_transforms, self.sides.backend
        versions = (checker.workers.traits(tool).version for tool in tools)
        ran = ", then ".join(map(with_version, (tool.label for tool in tools), versions))
        notes = [f"This ran {ran}. The result's failure was on {reported_on(result)}."]
        if self.held_to_stored_outputs and not checker.traits.judges:
            case = self.first_example.case
            self.checker, more = hold_to_stored_outputs(
                checker, self.source, case, to_reduce=self.to_reduce
            )
            notes += more
        return notes

    def _warn_of_caveats(self, case: Case) -> None:
        for side in filter(None, (self.sides.backend, self.sides.reference)):
            checker = self.checker.with_sides(backend=side)
            for caveat in checker.call("caveats", case, side.options) or ():
                self.warn(str(caveat))


@contextlib.contextmanager
def open_session(
    settings: Settings, listener: Listener, *, to_reduce: bool = False
) -> Iterator[Session]:
    """For settings from `head_start`. On the way out, no worker or cached case is left."""
    with contextlib.ExitStack() as stack:
        stack.callback(clear_run_caches)
        assert settings.fork_server is not None
        scratch = settings.fork_server.scratch
        store = Store(scratch.folder / "store")
        listener(Phase("load"))
        path = model_path(settings.model, scratch.folder / "model.onnx")
        # A plain model file cannot name a backend, so the workers can start while it is read.
        checker = _start(settings, listener, stack) if path.suffix == ".onnx" else None
        source = open_source(path, store, scratch.folder)
        held = False
        if source.result:
            held = not settings.reference and has_stored_outputs(settings, source.result)
            settings, checker = inherit(settings, source.result, to_reduce=to_reduce), None
        checker = checker or _start(settings, listener, stack)
        session = Session(settings, source, store, checker, listener, [], to_reduce, held)
        for note in source.notes:
            session.warn(note)
        yield session


def model_path(model: PathLike | onnx.ModelProto, spare: Path) -> Path:
    """One that is no file yet is written to `spare`."""
    if isinstance(model, str | os.PathLike):
        return Path(model)
    if not isinstance(model, onnx.ModelProto):
        raise InputError(f"The model must be a path or a ModelProto, not {model!r:.60}.")
    spare.write_bytes(model.SerializeToString())
    return spare


def _start(settings: Settings, listener: Listener, stack: contextlib.ExitStack) -> Checker:
    backend = under_test(settings)
    reference = plain_onnxruntime(backend)
    if settings.reference:
        reference = as_reference(backend_of(settings.reference))
    specs = *backend.specs, *reference.specs, default_reference(reference.spec, backend.spec)
    fetch_releases(*specs, say=lambda text: listener(Note(text, warning=True)))
    if (workers := settings.workers) is None:
        server = settings.fork_server
        assert server is not None
        limit = settings.memory_limit and settings.memory_limit * 2**20
        host = Host(server.scratch, limit, lambda text: listener(BackendOutput(text)), server)
        workers = stack.enter_context(contextlib.closing(Workers(host)))
    for tool in (*backend.transforms, backend, *reference.transforms, reference):
        workers.start(tool)
    sides = Sides(
        backend,
        reference,
        Tolerances(settings.rtol, settings.atol),
        settings.repeat,
        settings.reduce_rounding,
        in_bulk=settings.workers is not None,
        limits=Limits(settings.timeout),
    )
    return Checker(sides, workers)


def under_test(settings: Settings) -> Backend:
    transforms = settings.transforms
    if settings.check_command:
        rules = tuple(settings.fail_codes), tuple(settings.fail_patterns)
        command = CheckCommand(tuple(map(os.fspath, settings.check_command)), *rules)
        return after(transforms, command)
    if settings.ask:
        return after(transforms, Person(settings.ask))
    backend = backend_of(settings.backend or default_backend(settings.is_rewritten), transforms)
    return as_judge_of_transforms(backend) if transforms else backend
