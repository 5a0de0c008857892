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
from reducer.commands.head_start import head_start
from reducer.commands.inherited import has_stored_outputs, inherit, reported_on, with_version
from reducer.commands.settings import BackendChoice, Settings
from reducer.commands.stored_outputs import hold_to_stored_outputs
from reducer.errors import InputError
from reducer.files.source import Source, open_source
from reducer.graph.case import Case
from reducer.graph.store import Store, tensors_in
from reducer.inputs.sets import InputSet, input_sets
from reducer.oracle.checker import Checker
from reducer.oracle.finding import Doctor, Finding, Trial
from reducer.oracle.recorder import plain_onnxruntime
from reducer.oracle.setup_faults import require_sound_setup
from reducer.oracle.sides import Setup
from reducer.oracle.tolerance import Tolerances
from reducer.run_cache import clear_run_caches
from reducer.search.events import BackendOutput, Listener, Note, Phase
from reducer.workers.backend import Backend, Person, label
from reducer.workers.check_command import CheckCommand
from reducer.workers.limits import Limits
from reducer.workers.model_file import model_file
from reducer.workers.process import Host
from reducer.workers.runner import Fault
from reducer.workers.spec import DEFAULT_BACKEND, Spec, parse_spec, suggestion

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
    def setup(self) -> Setup:
        return self.checker.setup

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            self.listener(Note(text, warning=True))

    @cached_property
    def jobs(self) -> int:
        """Checks made ahead would count against a limit, and a check command has one file name."""
        if self.settings.max_checks or not isinstance(self.setup.backend, Spec):
            return 1
        lane_bytes = 2**30 + 6 * self.first_trial.case.bytes  # two workers, with a few copies each
        return self.settings.jobs or min(jobs_that_fit(lane_bytes), MOST_JOBS)

    @cached_property
    def first_trial(self) -> Trial:
        return next(self._trials)

    def diagnose(self) -> Finding:
        self.listener(Phase("confirm"))
        self.setup.jobs = self.jobs
        trials = chain([self.first_trial], self._trials)
        self._warn_of_caveats(self.first_trial.case)
        of_the_result = self._meet_the_result()
        found = self.doctor.diagnose(trials, self._generated_trials())
        for note in (*found.trial.notes, *found.notes):
            self.listener(Note(note))
        if not (self.to_reduce and found.signature):
            found = replace(found, notes=(*found.notes, *of_the_result))
        if found.signature:
            require_sound_setup(self.checker, found.case, found.signature.failure)
        expected = self.checker.rig.expected(found.case) if found.signature else None
        return replace(found, expected=expected)

    @cached_property
    def doctor(self) -> Doctor:
        outputs = [info.name for info in self.source.model.graph.output]
        for name in self.settings.only_outputs:
            if name not in outputs:
                raise InputError(
                    f"--only-output: {self.settings.model_name} has no output {name!r}."
                    f"{suggestion(name, outputs)} Its outputs: {', '.join(outputs[:20])}."
                )
        return Doctor(self.checker, self.settings.only_outputs, self.warn, to_reduce=self.to_reduce)

    @cached_property
    def _trials(self) -> Iterator[Trial]:
        given, asked = self.settings, list[tuple[InputSet, Trial]]()

        def trial_of(inputs: InputSet) -> Trial:
            """The same object twice, as that is what the reference's answer is kept for."""
            if not asked or asked[0][0] != inputs:
                asked[:] = [(inputs, self._trial(inputs))]
            return asked[0][1]

        def runs(inputs: InputSet) -> bool:
            """Other sizes cannot help a reference that does not even load the model."""
            answer = self.checker.rig.expected(trial_of(inputs).case)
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
        return map(trial_of, sets)

    def _generated_trials(self) -> Iterator[Trial]:
        """Beside the user's inputs. Where none can be made, the user's are all there is."""
        if not self.first_trial.generated:
            with contextlib.suppress(InputError):
                bare, seed = replace(self.source, data_sets=()), self.settings.seed
                sets = input_sets(bare, self.store, inputs=(), shapes={}, ranges={}, seed=seed)
                yield from map(self._trial, sets)

    def _trial(self, inputs: InputSet) -> Trial:
        case = Case(self.source.model, inputs.values, self.store)
        if inputs.overrides:  # they take the place of the defaults that they override
            model = case.copy_model()
            for tensor in model.graph.initializer:
                name = tensor.name
                for value in tensors_in(inputs.overrides.get(name)):
                    tensor.CopyFrom(value)
                    tensor.name = name
            case = case.with_model(model)
        about = inputs.origin, inputs.generated, inputs.notes, inputs.position
        return Trial(case, *about, inputs.description, inputs.extreme)

    def _meet_the_result(self) -> list[str]:
        """Where the model is an earlier result: says how this run stands to that one."""
        result, checker = self.source.result, self.checker
        if not result or result.get("status") != "reduced":
            return []
        ran = with_version(label(self.setup.backend), checker.rig.traits.version)
        notes = [f"This ran {ran}. The result's failure was on {reported_on(result)}."]
        if self.held_to_stored_outputs and not checker.rig.traits.judges:
            case = self.first_trial.case
            note = hold_to_stored_outputs(checker, self.source, case, to_reduce=self.to_reduce)
            notes += filter(None, [note])
        return notes

    def _warn_of_caveats(self, case: Case) -> None:
        rig, setup = self.checker.rig, self.setup
        assert setup.reference is not None
        sides = (
            (setup.backend, rig.runners.warm(0)),
            (setup.reference, rig.runners.helper(setup.reference)),
        )
        for backend, runner in sides:
            if isinstance(backend, Spec) and "caveats" in runner.traits.hooks:
                with model_file(case) as path:
                    for caveat in runner.call("caveats", str(path), dict(backend.options)) or ():
                        self.warn(str(caveat))


@contextlib.contextmanager
def open_session(
    settings: Settings, listener: Listener, *, to_reduce: bool = False
) -> Iterator[Session]:
    """On the way out, no process, temporary file or cached case is left."""
    with contextlib.ExitStack() as stack:
        settings = stack.enter_context(head_start(settings, to_reduce=to_reduce))
        stack.callback(clear_run_caches)
        assert settings.fork_server is not None
        scratch = settings.fork_server.scratch
        store = Store(scratch.folder / "store")
        listener(Phase("load"))
        path = _model_path(settings, scratch.folder)
        # A plain model file cannot name a backend, so the workers can start while it is read.
        checker = _start(settings, listener, stack) if path.suffix == ".onnx" else None
        if checker and to_reduce and settings.jobs != 1:
            _prepare_to_verify(checker)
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


def _prepare_to_verify(checker: Checker) -> None:
    """Starts the imports that a short search would otherwise have to wait for."""
    backend = checker.setup.backend
    if isinstance(backend, Spec) and backend.built_in:
        checker.rig.runners.standby.prepare()


def _model_path(settings: Settings, scratch: Path) -> Path:
    if isinstance(settings.model, str | os.PathLike):
        return Path(settings.model)
    if not isinstance(settings.model, onnx.ModelProto):
        raise InputError(f"The model must be a path or a ModelProto, not {settings.model!r:.60}.")
    path = scratch / "model.onnx"
    path.write_bytes(settings.model.SerializeToString())
    return path


def _start(settings: Settings, listener: Listener, stack: contextlib.ExitStack) -> Checker:
    assert settings.fork_server is not None
    fork_server, limit = (
        settings.fork_server,
        settings.memory_limit and settings.memory_limit * 2**20,
    )
    host = Host(fork_server.scratch, limit, lambda text: listener(BackendOutput(text)), fork_server)
    backend = _backend_under_test(settings)
    reference = _resolved(settings.reference) if settings.reference else plain_onnxruntime(backend)
    recorder = plain_onnxruntime(reference, backend)
    fetch_releases(
        backend, reference, recorder, say=lambda text: listener(Note(text, warning=True))
    )
    setup = Setup(
        backend,
        reference,
        host,
        Tolerances(settings.rtol, settings.atol),
        settings.repeat,
        settings.reduce_rounding,
        settings.pool,
    )
    setup.limits = Limits(settings.timeout)
    checker = Checker(setup)
    stack.callback(checker.rig.close)
    checker.rig.runners.warm(0)
    checker.rig.runners.helper(reference)
    return checker


def _backend_under_test(settings: Settings) -> Backend:
    if settings.check_command:
        rules = tuple(settings.fail_codes), tuple(settings.fail_patterns)
        return CheckCommand(tuple(map(os.fspath, settings.check_command)), *rules)
    if settings.ask:
        return Person(settings.ask)
    return _resolved(settings.backend or DEFAULT_BACKEND)


def _resolved(choice: BackendChoice) -> Backend:
    return choice if callable(choice) else parse_spec(choice)
