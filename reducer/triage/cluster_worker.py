"""A Dask worker's side of a job: files arrive as bytes, and the entry leaves as a zip."""

import contextlib
import hashlib
import io
import pickle
import shutil
import threading
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from reducer.errors import InputError
from reducer.triage.job import JobFailed, Task
from reducer.triage.local import JobProcesses
from reducer.version import __version__

LINGER_SECONDS = 30


class _WarmProcesses:
    """Keeps job processes between tasks, and leaves nothing on a worker that is idle."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._processes: dict[int | None, JobProcesses] = {}
        self._timer: threading.Timer | None = None

    @contextlib.contextmanager
    def processes(self, memory_limit: int | None) -> Iterator[JobProcesses]:
        with self._lock:
            if memory_limit not in self._processes:
                self._processes[memory_limit] = JobProcesses(memory_limit)
            self._users += 1
        try:
            yield self._processes[memory_limit]
        finally:
            with self._lock:
                self._users -= 1
                if self._timer:
                    self._timer.cancel()
                self._timer = threading.Timer(LINGER_SECONDS, self._close_if_idle)
                self._timer.daemon = True
                self._timer.start()

    def _close_if_idle(self) -> None:
        with self._lock:
            while self._processes and not self._users:
                self._processes.popitem()[1].close()


_warm, _writing_adapter = _WarmProcesses(), threading.Lock()


def serve(version: str, request: bytes) -> tuple[str, Any]:
    """Answers in plain values, which the scheduler can pass on without knowing us."""
    if version != __version__:
        return "refused", f"it has onnx-reduce {__version__}. Install {version} there."
    method, options, adapters, arguments = pickle.loads(request)
    try:
        with _warm.processes(options["memory_limit"]) as processes:
            for key, (name, content) in adapters.items():
                specs = options["transforms"] if isinstance(key, int) else options
                specs[key] = f"{_adapter_file(processes, name, content)}{specs[key]}"
            if method == "versions":
                return "done", processes.ask("versions", options)
            model, inputs, shared, files = arguments
            return "done", _reduce(processes, Task(model, inputs, shared, options), files)
    except InputError as error:
        return "refused", str(error)
    except JobFailed as error:
        return "fault", str(error)


def _adapter_file(processes: JobProcesses, name: str, content: bytes) -> Path:
    """One path for one content, so that the workers that loaded it can be used again."""
    folder = processes.scratch.folder / hashlib.sha256(content).hexdigest()[:16]
    with _writing_adapter:
        if not (folder / name).exists():
            _write_files(folder, {name: content})
    return folder / name


def _reduce(processes: JobProcesses, task: Task, files: Mapping[str, bytes]) -> bytes:
    home = processes.scratch.new_path("job")
    folder, entry, packed = home / "given", home / "entry", io.BytesIO()
    try:
        _write_files(folder, files)
        if task.inputs_optional:  # data sets are only taken for another model's if there is one
            (folder / "another.onnx").touch()
        entry.mkdir()
        processes.ask("reduce", task, folder, entry)
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for path in sorted(entry.rglob("*")):
                archive.write(path, path.relative_to(entry))
        return packed.getvalue()
    finally:
        shutil.rmtree(home, ignore_errors=True)


def _write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        if Path(name).anchor or ".." in Path(name).parts:
            raise JobFailed(f"The name {name!r} cannot be used on the worker's system.")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
