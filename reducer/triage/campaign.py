"""A whole `triage`: find the models, run the jobs that are still to do, and hand out the bugs."""

import contextlib
import hashlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from reducer.commands.fetching import fetch_releases
from reducer.commands.settings import Settings
from reducer.errors import InputError
from reducer.search.events import Note
from reducer.search.passes.table import require_known
from reducer.triage.cluster import ClusterJobs, ClusterLost
from reducer.triage.folder import TriageFolder
from reducer.triage.job import OPTIONS, SIDES, JobFailed, JobResult, Options
from reducer.triage.local import LocalJobs
from reducer.triage.subjects import Subject, Unopened, find_subjects
from reducer.triage.table import Row, Table, group, identity_of, make_table
from reducer.version import __version__
from reducer.workers.spec import Spec, default_reference, parse_spec
from reducer.workers.transform_spec import default_backend, parse_transform

MOST_BYTES_IN_FLIGHT = 2**30
"""Of the files of the jobs that run together. A larger model runs alone."""
PUBLISH_SECONDS = 60
POLL_SECONDS = 1.0
WIND_DOWN_SECONDS = 5


@dataclass(frozen=True)
class Planned:
    models: int
    jobs: int
    """Fewer where work is already done, or models are copies of each other."""


@dataclass(frozen=True)
class Finished:
    model: str
    result: JobResult
    bugs: int
    """Distinct ones so far."""


Event: TypeAlias = Note | Planned | Finished


class Jobs(Protocol):
    """Where jobs run."""

    def capacity(self) -> int:
        """How many may be under way now."""

    def versions(self) -> dict[str, str]:
        """Of both sides and each transform. Raises InputError where one cannot be used."""

    def run(self, subject: Subject, entry: Path) -> None:
        """Fill the empty folder `entry`. It blocks, and is called from several threads."""

    def close(self) -> None: ...


class Campaign:
    """`settings.model` is the folder of models, and `settings.jobs` counts models at a time."""

    def __init__(
        self, settings: Settings, scheduler: str | None, listener: Callable[[Event], None]
    ) -> None:
        self._settings, self._scheduler, self._listener = settings, scheduler, listener
        self._about: dict[str, Any] = {}
        self._keys: dict[str, str] = {}
        self._results: dict[str, JobResult] = {}
        self._running: dict[str, tuple[Subject, threading.Thread]] = {}
        self._answers: queue.SimpleQueue[tuple[str, JobResult | ClusterLost]] = queue.SimpleQueue()
        self.table: Table | None = None
        """As last written. It is there after an interruption too."""

    def run(self) -> Table:
        settings, options = self._settings, _options(self._settings)
        assert isinstance(settings.model, str | Path)
        found = find_subjects(Path(settings.model), settings.folder)
        if (first := next(found, None)) is None:
            raise InputError(f"{settings.model} holds no ONNX model. Check the path.")
        self._fetch([*_transforms(options), *(parse_spec(options[side]) for side in SIDES)])
        with (
            contextlib.closing(TriageFolder(settings.folder)) as folder,
            contextlib.closing(self._open_jobs(options)) as jobs,
        ):
            basis = self._basis(options, jobs)
            waiting = self._plan([first, *found], basis, folder)
            try:
                self._work(waiting, jobs, folder)
            finally:
                jobs.close()
                self._wind_down(folder)
                table = self._publish(folder)
        return table

    def _fetch(self, specs: list[Spec]) -> None:
        if self._scheduler is None:
            fetch_releases(*specs, default_reference(*specs), say=self._warn)
        elif any(spec.release for spec in specs):
            self._warn("A worker that lacks a backend's release fetches it from its package index.")

    def _open_jobs(self, options: Options) -> Jobs:
        if self._scheduler is None:
            return LocalJobs(options, self._settings.jobs)
        return ClusterJobs(options, self._settings.jobs, self._scheduler, self._warn)

    def _basis(self, options: Options, jobs: Jobs) -> str:
        """All that a result depends on, but for the model's own files."""
        try:
            versions = {"onnx-reduce": __version__, **jobs.versions()}
        except JobFailed as error:
            raise InputError(f"No job can be started. {error}") from None
        specs = {side: parse_spec(options[side]) for side in SIDES}
        self._about = {**{side: specs[side].label for side in SIDES}, "versions": versions}
        sides = {side: (str(spec), spec.adapter.read_bytes()) for side, spec in specs.items()}
        if transforms := _transforms(options):
            self._about["transforms"] = [spec.label for spec in transforms]
        files = [spec.adapter.read_bytes() for spec in transforms]
        return ascii((versions, {**options, **sides}, *files))

    def _plan(
        self, found: list[Subject | Unopened], basis: str, folder: TriageFolder
    ) -> dict[str, Subject]:
        waiting: dict[str, Subject] = {}
        for each in found:
            if isinstance(each, Unopened):
                key = self._keys[each.name] = f"unopened {each.name}"
                self._results[key] = JobResult("unreadable", each.reason)
                continue
            key = hashlib.sha256(f"{basis}{each.digest}".encode()).hexdigest()[:32]
            self._keys[each.name] = key
            if result := self._results.get(key) or folder.result(key):
                self._results[key] = result
            else:
                waiting.setdefault(key, each)
        self._listener(Planned(len(found), len(waiting)))
        return waiting

    def _work(self, subjects: dict[str, Subject], jobs: Jobs, folder: TriageFolder) -> None:
        waiting, published = deque(subjects.items()), time.monotonic()
        bugs = {identity_of(each.record) for each in self._results.values() if each.record}
        while waiting or self._running:
            capacity = jobs.capacity()
            while waiting and self._has_room(waiting[0][1], capacity):
                key, subject = waiting.popleft()
                thread = threading.Thread(target=self._do, args=(key, subject, jobs, folder))
                thread.daemon = True
                thread.start()
                self._running[key] = subject, thread
            try:
                key, answer = self._answers.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            if isinstance(answer, ClusterLost):
                raise answer
            self._results[key] = answer
            if answer.record:
                bugs.add(identity_of(answer.record))
            self._listener(Finished(self._running.pop(key)[0].name, answer, len(bugs)))
            if time.monotonic() - published > PUBLISH_SECONDS:
                self._publish(folder)
                published = time.monotonic()

    def _has_room(self, subject: Subject, capacity: int) -> bool:
        load = subject.bytes + sum(each.bytes for each, _ in self._running.values())
        return not self._running or (len(self._running) < capacity and load <= MOST_BYTES_IN_FLIGHT)

    def _do(self, key: str, subject: Subject, jobs: Jobs, folder: TriageFolder) -> None:
        """On a thread of its own, which no Ctrl-C reaches: work that is finished is kept."""
        answer: JobResult | ClusterLost
        try:
            with folder.incoming() as entry:
                jobs.run(subject, entry)
                answer = folder.keep(key, entry)
        except ClusterLost as lost:
            answer = lost
        except (JobFailed, InputError, OSError) as error:
            answer = JobResult("failed", str(error))
        except Exception as error:
            answer = JobResult("failed", f"A fault of our own; please report it. {error!r}")
        self._answers.put((key, answer))

    def _wind_down(self, folder: TriageFolder) -> None:
        deadline = time.monotonic() + WIND_DOWN_SECONDS
        for key, (_, thread) in self._running.items():
            thread.join(max(deadline - time.monotonic(), 0))
            if result := folder.result(key):
                self._results[key] = result

    def _publish(self, folder: TriageFolder) -> Table:
        rows = [
            Row(model, key, self._results.get(key, JobResult("pending")))
            for model, key in self._keys.items()
        ]
        table = make_table(self._about, rows, folder.hand_out(group(rows)))
        folder.write_table(table)
        self.table = table
        return table

    def _warn(self, text: str) -> None:
        self._listener(Note(text, warning=True))


def _options(settings: Settings) -> Options:
    require_known([*settings.passes, *settings.skip])
    assert not callable(settings.backend) and not callable(settings.reference)
    transforms = [
        _text(parse_transform(each)) for each in settings.transforms if not callable(each)
    ]
    backend = parse_spec(settings.backend or default_backend(bool(transforms)))
    reference = parse_spec(settings.reference) if settings.reference else default_reference(backend)
    options = {name: getattr(settings, name) for name in OPTIONS}
    options |= {"transforms": transforms} if transforms else {}
    return options | {"backend": _text(backend), "reference": _text(reference)}


def _transforms(options: Options) -> list[Spec]:
    return list(map(parse_transform, options.get("transforms", ())))


def _text(spec: Spec) -> str:
    """With an adapter's whole path, which a SPEC does not print."""
    return str(spec if spec.built_in else replace(spec, name=str(spec.adapter)))
