"""Runs jobs on a Dask cluster that the user already has. No file system is shared with it."""

import contextlib
import logging
import operator
import pickle
import pkgutil
import tempfile
import time
import uuid
import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError
from copy import deepcopy
from pathlib import Path
from typing import Any

from reducer.errors import InputError
from reducer.files.archive import unpack
from reducer.files.refusal import Refusal, gist
from reducer.triage.job import SIDES, JobFailed, Options
from reducer.triage.subjects import Subject
from reducer.version import __version__
from reducer.workers.spec import parse_spec
from reducer.workers.transform_spec import parse_transform

CONNECT_SECONDS = 10
POLL_SECONDS = 1.0
JOBS_PER_THREAD = 2  # the next job is on its way while one runs
MOST_IN_FLIGHT = 1024
_ENTRY_POINT = "reducer.triage.cluster_worker:serve"


class ClusterLost(InputError):
    """Unlike a job's failure, this ends the run."""


class ClusterJobs:
    def __init__(
        self, options: Options, jobs: int | None, address: str, tell: Callable[[str], None]
    ) -> None:
        self._jobs, self._address, self._tell = jobs, address, tell
        self._options, self._adapters = _portable(options)
        self._client = _connect(address)
        self._threads, self._counted_at = -1, -POLL_SECONDS
        # Looked up on a worker, so that the scheduler needs nothing of ours installed.
        self._serve = self._client.submit(pkgutil.resolve_name, _ENTRY_POINT, pure=False)

    def capacity(self) -> int:
        if time.monotonic() - self._counted_at >= POLL_SECONDS:
            self._require_scheduler()
            with contextlib.suppress(OSError, CancelledError):  # the next call will say so
                threads = sum(self._client.nthreads().values())
                if not threads and self._threads:
                    self._tell(f"{self._address} has no workers. Waiting for one.")
                self._threads, self._counted_at = threads, time.monotonic()
        return min(self._jobs or max(self._threads * JOBS_PER_THREAD, 1), MOST_IN_FLIGHT)

    def versions(self) -> dict[str, str]:
        self.capacity()
        answer = self._call("versions")
        return {str(name): str(version) for name, version in answer.items()}

    def run(self, subject: Subject, entry: Path) -> None:
        folder, layout = subject.model.parent, subject.layout
        files = {name: (folder / name).read_bytes() for name in subject.files}
        packed = self._call("reduce", subject.model.name, layout.inputs, layout.shared, files)
        with tempfile.TemporaryDirectory(prefix="onnx-reduce-") as scratch:
            (archive := Path(scratch) / "entry").write_bytes(packed)
            try:
                unpack(archive, entry)
            except Refusal as refusal:
                raise JobFailed(f"The cluster's answer was refused: {refusal}") from None

    def close(self) -> None:
        with contextlib.suppress(OSError, CancelledError):
            self._client.close(timeout=CONNECT_SECONDS)

    def _call(self, method: str, *arguments: Any) -> Any:
        """Dask keeps the request, and runs it again elsewhere if its worker is lost."""
        from distributed import KilledWorker

        request = pickle.dumps((method, self._options, self._adapters, arguments), protocol=4)
        key = f"onnx-reduce-{uuid.uuid4().hex}"
        try:
            future = self._client.submit(operator.call, self._serve, __version__, request, key=key)
            verdict, payload = future.result()
        except ImportError as error:
            raise InputError(
                f"A worker of {self._address} lacks onnx-reduce ({error}). Install onnx-reduce "
                f"{__version__} and the backend on every worker."
            ) from None
        except KilledWorker:
            raise JobFailed("Several workers in turn were lost while it ran.") from None
        except Exception as error:  # whatever a worker raised, or the loss of the scheduler
            self._require_scheduler()
            raise JobFailed(f"The cluster gave {type(error).__name__}: {gist(error)}") from None
        if verdict == "refused":
            raise InputError(f"On a worker of {self._address}: {payload}")
        if verdict == "fault":
            raise JobFailed(payload)
        return payload

    def _require_scheduler(self) -> None:
        if self._client.status != "running":
            raise ClusterLost(
                f"The scheduler at {self._address} is gone. Finished work is kept: start it "
                "again, and repeat this command."
            )


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "--scheduler needs Dask. To get it: pip install 'onnx-reduce[dask]'"
        ) from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # we say what goes wrong
    # Its advice, to scatter the data, would lose a model together with a worker.
    warnings.filterwarnings("ignore", "Sending large graph")
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except Exception as error:  # a malformed address gives all sorts
        raise InputError(
            f"No Dask scheduler answers at {address!r} ({gist(error)}). Check the address, such "
            "as tcp://HOST:8786, and that `dask scheduler` runs there."
        ) from None


def _portable(options: Options) -> tuple[Options, dict[str | int, tuple[str, bytes]]]:
    """A user's file leaves its SPEC, and travels as (file name, content), by side or by stage."""
    rest, adapters = deepcopy(dict(options)), dict[str | int, tuple[str, bytes]]()
    for side in SIDES:
        spec = parse_spec(options[side])
        if not spec.built_in:
            adapters[side] = spec.name, spec.adapter.read_bytes()
            rest[side] = str(spec).removeprefix(spec.name)
    for at, spec in enumerate(map(parse_transform, options.get("transforms", ()))):
        if not spec.built_in:
            adapters[at] = spec.name, spec.adapter.read_bytes()
            rest["transforms"][at] = str(spec).removeprefix(spec.name)
    return rest, adapters
