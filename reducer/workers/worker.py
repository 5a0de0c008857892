"""The reducer's side of a worker process, which is replaced when it dies, overruns or breaks."""

import contextlib
import errno
import os
import shutil
import signal
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from reducer.errors import InputError
from reducer.workers import wire
from reducer.workers.environment import TEMPORARY_FOLDER_VARIABLES, worker_environment
from reducer.workers.faults import death_message
from reducer.workers.process import POLL_SECONDS, Child, ForkedChild, Host, Overrun
from reducer.workers.releases import PACKAGES
from reducer.workers.runner import Fault, Job, Outcome, Outputs, Traits
from reducer.workers.spec import Spec, suggestion
from reducer.workers.trivial import RELU_OF_X, X, trivial_model

START_SECONDS = 300
HOOK_SECONDS = 300
LAST_CHANCE_SECONDS = 0.02
TRIVIAL_SECONDS = 30
LEAST_FREE_BYTES = 1 << 20


class Arrays(dict[str, Any]):
    """Marks an argument of a hook as values by name, to be packed for the wire."""


@dataclass
class Posted:
    """A job that a worker has been given. If it is given another, it first finishes this one."""

    job: Job
    spills: list[str]
    outcome: Outcome | None = None
    since: float = field(default_factory=time.monotonic)

    @property
    def may_have_overrun(self) -> bool:
        """Its limits were only watched from when it was collected."""
        job, outcome = self.job, self.outcome
        if isinstance(outcome, Outputs):
            return outcome.compile_seconds > job.compile_limit or outcome.seconds > job.run_limit
        assert outcome is not None
        limit = job.compile_limit if outcome.stage == "compile" else job.run_limit
        return outcome.kind == "hang" or time.monotonic() - self.since > limit


@dataclass(frozen=True)
class Adapter:
    """The runtime that a SPEC names. It runs in worker processes."""

    spec: Spec

    def __hash__(self) -> int:
        return hash(self.spec.name)

    @property
    def label(self) -> str:
        return self.spec.label

    def start(self, host: Host, fill: int, *, fresh: bool) -> "Worker":
        return Worker(self.spec, host, fill, fresh=fresh)


class _Failed(Exception):
    def __init__(self, **fields: Any) -> None:
        self.fields = fields


class Worker:
    """Starts at once and without waiting, so that several can warm up side by side."""

    def __init__(self, spec: Spec, host: Host, fill: int = 0, *, fresh: bool = False) -> None:
        """`fill` is the byte for its new memory. A `fresh` one shares nothing with any other."""
        self._spec, self._host, self._fill = spec, host, fill
        self._fork_server = None if fresh else host.fork_server
        self._child: Child | None = None
        self._traits: Traits | None = None
        self._posted: Posted | None = None
        self._loaded = self._closed = self._raised = False
        self._start()

    @property
    def traits(self) -> Traits:
        if self._traits is None:
            with self._conversation():
                pass
        assert self._traits is not None
        return self._traits

    def run(self, job: Job) -> Outcome:
        outcome = self.collect(self.post(job))
        assert outcome is not None
        return outcome

    def post(self, job: Job) -> Posted:
        """Set it to work. Its time limits count only from when it is collected."""
        posted = self._with_spills(job)
        try:
            with self._conversation():
                self._send_job(posted)
                self._posted = posted
                assert self._child is not None
                self._host.unattended.add(self._child)
        except _Failed as failed:
            posted.outcome = Fault(stage="compile", **failed.fields)
        return posted

    def collect(self, posted: Posted) -> Outcome | None:
        """None if an earlier wait for it was interrupted, which loses its answer."""
        if posted is self._posted:
            self._host.unattended.difference_update([self._child])
            posted.outcome = self._answers(posted)
        return posted.outcome

    def abandon(self, posted: Posted, patience: float) -> None:
        """A worker that does not finish within so many seconds is replaced."""
        if posted is self._posted:
            posted.job = replace(posted.job, compile_limit=patience, run_limit=patience)
            self.collect(posted)

    def _with_spills(self, job: Job) -> Posted:
        return Posted(job, [self._host.scratch.new_name("values") for _ in range(job.runs + 1)])

    def _send_job(self, posted: Posted) -> None:
        job = posted.job
        options = dict(self._spec.options if job.options is None else job.options)
        feeds = wire.pack(dict(job.feeds), posted.spills[0])
        earlier = job.earlier and wire.pack(dict(job.earlier), f"{posted.spills[0]}-earlier")
        self._send("run", str(job.model), options, feeds, list(job.outputs), posted.spills, earlier)

    def _answers(self, posted: Posted) -> Outcome:
        job, runs, longest = posted.job, [], 0.0
        stage: Literal["compile", "run"] = "compile"
        try:
            with self._recovering():
                self._posted = None
                compile_seconds = self._reply(job.compile_limit)
                stage = "run"
                for spill in posted.spills[1:]:
                    seconds, packed = self._reply(job.run_limit)
                    runs.append(dict(zip(job.outputs, wire.unpack(packed, spill), strict=True)))
                    longest = max(longest, seconds)
        except _Failed as failed:
            return Fault(stage=stage, **failed.fields)
        return Outputs(runs, longest, compile_seconds)

    def call(self, hook: str, *arguments: Any) -> Any:
        if hook not in self.traits.hooks:
            return None
        spill = self._host.scratch.new_name("values")
        tagged = [
            (True, wire.pack(value, f"{spill}-{at}"))
            if isinstance(value, Arrays)
            else (False, value)
            for at, value in enumerate(arguments)
        ]
        with contextlib.suppress(_Failed), self._conversation():
            self._send("call", hook, tagged, spill)
            return self._reply(HOOK_SECONDS)
        return None

    def close(self) -> None:
        self._closed = True
        self._stop()

    def _start(self) -> None:
        if self._closed:
            raise _Failed(kind="error", message="the worker is closed")
        self._home = self._host.scratch.new_path("worker")
        self._home.mkdir()
        self._connection, stdin = wire.connect()
        with stdin:
            server = self._fork_server
            forked = server and server.fork(self._spec, self._fill, self._home, stdin)
            child = ForkedChild(forked, self._host) if forked else self._spawn(stdin)
        self._child, self._loaded, self._raised = child, False, False
        self._send("load", str(self._spec.adapter), dict(self._spec.options))

    def _spawn(self, stdin: IO[bytes]) -> Child:
        env = worker_environment(self._spec, self._fill)
        env |= dict.fromkeys(TEMPORARY_FOLDER_VARIABLES, str(self._home))
        python = self._spec.python or sys.executable
        argv = [python, str(Path(__file__).with_stem("worker_main")), str(self._home)]
        try:
            return Child(argv, self._host, env, stdin=stdin)
        except OSError as error:
            raise InputError(f"python={python} cannot be started: {error.strerror}.") from None

    def _stop(self) -> None:
        child, self._child, self._posted = self._child, None, None
        if child:
            self._host.unattended.discard(child)
            child.dismiss()
            self._connection.close()
            shutil.rmtree(self._home, ignore_errors=True)

    @contextlib.contextmanager
    def _conversation(self) -> Iterator[None]:
        if self._posted:
            self.collect(self._posted)
        with self._recovering():
            if self._child and (self._child.overrun or (self._raised and not self._still_works())):
                self._stop()
            if self._child is None:
                self._start()
            if not self._loaded:
                self._traits, self._loaded = self._handshake(), True
            assert self._child is not None
            self._child.clear_output()
            yield

    def _still_works(self) -> bool:
        """An error can leave a process failing on everything, as a CUDA context does."""
        if self.traits.slow_compile:  # a new process costs less than finding out
            return False
        model = self._home / "trivial.onnx"
        model.write_bytes(trivial_model().SerializeToString())
        posted = self._with_spills(Job(model, {"x": X}, ("y",), TRIVIAL_SECONDS, TRIVIAL_SECONDS))
        self._raised = False
        self._send_job(posted)
        outcome = self._answers(posted)
        y: Any = outcome.runs[0]["y"] if isinstance(outcome, Outputs) else None
        return np.array_equal(y, RELU_OF_X)

    @contextlib.contextmanager
    def _recovering(self) -> Iterator[None]:
        try:
            yield
        except _Failed:
            if self._child is None and not self._closed:
                self._start()  # its successor warms up while we think
            raise
        except BaseException:
            self._stop()  # interrupted half way: its next reply would answer the wrong question
            raise

    def _handshake(self) -> Traits:
        if isinstance(self._child, ForkedChild) and not self._child.await_start(START_SECONDS):
            self._fork_server = None  # if the backend is to blame, a new process will say why
            self._stop()
            self._start()
        spec, install = self._spec, ""
        try:
            declared = self._reply(START_SECONDS)
            install, options = declared["install"], declared["options"]
            _check_options(spec, options)
            version = self._reply(START_SECONDS)
        except _Failed as failed:
            reason = failed.fields["message"].strip() or "its process died"
            missing = "No module named" in reason and install not in reason
            remedy = f" To get it: {install}" if install and missing else ""
            if "No module named" in reason and not install:
                remedy = " Install it, or name its folder in the SPEC with env.PYTHONPATH=DIR."
            where = f" in {spec.python}" if spec.python else ""
            reason += "" if reason.endswith((".", "?")) else "."
            raise InputError(
                f"The backend {spec.name} cannot be used{where}: {reason}{remedy}"
            ) from None
        names = None if options is None else tuple(options)
        return Traits(version, install, frozenset(declared["hooks"]), names, **declared["flags"])

    def _send(self, method: str, *arguments: Any) -> None:
        with contextlib.suppress(OSError):  # a dead worker is noticed by its missing reply
            self._connection.send((method, arguments))

    def _reply(self, limit: float) -> Any:
        child, started = self._child, time.monotonic()
        if child is None:
            raise _Failed(kind="error", message="the worker is closed")
        while not self._connection.poll(POLL_SECONDS if limit else LAST_CHANCE_SECONDS):
            if child.popen.poll() is not None:
                child.end()  # a program that it forked may still hold the connection open
                continue
            for other in list(self._host.unattended):
                other.end_if_too_large()
            try:
                child.watch(started, limit)
            except Overrun as overrun:
                self._stop()
                kind = "hang" if overrun.resource == "time" else "crash"
                raise _Failed(kind=kind, message=str(overrun)) from None
        try:
            succeeded, payload = self._connection.recv()
        except (EOFError, OSError):
            code = child.wait(START_SECONDS)
            self._require_room(child.output[-4000:], -code)
            self._stop()
            if child.overrun:
                raise _Failed(kind="crash", message=str(child.overrun)) from None
            message = death_message(code, child.output)
            raise _Failed(kind="crash", signal=max(0, -code), message=message) from None
        if not succeeded:
            self._require_room(payload["message"], payload.get("signal", 0))
            self._raised |= not payload.get("unsupported")
            raise _Failed(**payload)
        return payload

    def _require_room(self, said: str, died_of: int) -> None:
        """A file that cannot be written says nothing of the model, so it is never a verdict."""
        codes = [c for c in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) if os.strerror(c) in said]
        if died_of == getattr(signal, "SIGXFSZ", None):
            codes.append(errno.EFBIG)
        if shutil.disk_usage(self._host.scratch.folder).free < LEAST_FREE_BYTES:
            codes.append(errno.ENOSPC)  # many programs only say that they could not write
        if codes:
            raise OSError(codes[0], os.strerror(codes[0]))


def _check_options(spec: Spec, declared: Mapping[str, str] | None) -> None:
    if declared is None:
        return
    prefixes = tuple(key for key in declared if key.endswith("."))
    for key in spec.options:
        if key not in declared and not key.startswith(prefixes):
            known = [f"{name}KEY" if name in prefixes else name for name in declared]
            known += [*["version"] * (spec.name in PACKAGES), "python", "env.NAME", "share_env"]
            raise InputError(
                f"The backend {spec.name} has no option {key!r}.{suggestion(key, known)} "
                f"Its options: {', '.join(known)}."
            )
