"""The reducer's side of a worker process, which is replaced whenever it dies or overruns."""

import contextlib
import errno
import os
import queue
import shutil
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, Literal

from reducer.backends import wire
from reducer.backends.faults import death_message
from reducer.backends.process import POLL_SECONDS, Child, Host, Overrun
from reducer.backends.runner import Fault, Job, Outcome, Outputs, Traits
from reducer.backends.spec import BINARY_VARIABLES, Spec, anchored, suggestion
from reducer.errors import InputError

START_SECONDS = 300
HOOK_SECONDS = 300
TELEMETRY_OFF = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}


class Arrays(dict[str, Any]):
    """Marks an argument of a hook as values by name, to be packed for the wire."""


class _Failed(Exception):
    def __init__(self, **fields: Any) -> None:
        self.fields = fields


def backend_environment(spec: Spec) -> dict[str, str]:
    """The environment in which a backend runs, whatever its working directory."""
    # Our adapters have no use for numpy's thread pool, which spins a while in each new process.
    quiet = {"OPENBLAS_NUM_THREADS": "1"} if spec.built_in else {}
    env = {**quiet, **os.environ, **spec.env, **TELEMETRY_OFF}
    if (variable := BINARY_VARIABLES.get(spec.name)) and env.get(variable):
        env[variable] = anchored(env[variable])
    if env.get("PYTHONPATH"):
        entries = env["PYTHONPATH"].split(os.pathsep)
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, entries))
    return env


def heap_fill(byte: int) -> dict[str, str]:
    """Makes glibc fill new memory, so that reading it unwritten shows. Elsewhere it is ignored."""
    return {"MALLOC_PERTURB_": str(byte), "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}


class Worker:
    """Starts at once and without waiting, so that several can warm up side by side."""

    def __init__(self, spec: Spec, host: Host, env: Mapping[str, str] | None = None) -> None:
        self._spec, self._host, self._env = spec, host, env or {}
        self._child: Child | None = None
        self._traits: Traits | None = None
        self._loaded = self._closed = False
        self._start()

    @property
    def traits(self) -> Traits:
        if self._traits is None:
            with self._conversation():
                pass
        assert self._traits is not None
        return self._traits

    def run(self, job: Job) -> Outcome:
        spills = [str(self._host.scratch.new_path("values")) for _ in range(job.runs + 1)]
        options = dict(self._spec.options if job.options is None else job.options)
        stage: Literal["compile", "run"] = "compile"
        runs, longest = [], 0.0
        try:
            with self._conversation():
                feeds = wire.pack(dict(job.feeds), spills[0])
                self._send("run", str(job.model), options, feeds, list(job.outputs), spills)
                self._reply(job.compile_limit)
                stage = "run"
                for spill in spills[1:]:
                    seconds, packed = self._reply(job.run_limit)
                    runs.append(dict(zip(job.outputs, wire.unpack(packed, spill), strict=True)))
                    longest = max(longest, seconds)
        except _Failed as failed:
            _require_room(failed.fields["message"])
            return Fault(stage=stage, **failed.fields)
        return Outputs(runs, longest)

    def call(self, hook: str, *arguments: Any) -> Any:
        if hook not in self.traits.hooks:
            return None
        spill = str(self._host.scratch.new_path("values"))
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
        env = {**backend_environment(self._spec), **self._env, "PYTHONUNBUFFERED": "1"}
        env |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self._home))
        python, script = (
            self._spec.python or sys.executable,
            Path(__file__).with_stem("worker_main"),
        )
        try:
            child = Child([python, str(script), str(self._home)], self._host, env, converses=True)
        except OSError as error:
            raise InputError(f"python={python} cannot be started: {error.strerror}.") from None
        self._child, self._loaded = child, False
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        listener = (child.popen.stdout, self._replies)
        threading.Thread(target=_forward, args=listener, daemon=True).start()
        self._send("load", str(self._spec.adapter), dict(self._spec.options))

    def _stop(self) -> None:
        child, self._child = self._child, None
        if child:
            child.end()
            shutil.rmtree(self._home, ignore_errors=True)

    @contextlib.contextmanager
    def _conversation(self) -> Iterator[None]:
        try:
            if self._child is None:
                self._start()
            if not self._loaded:
                self._traits, self._loaded = self._handshake(), True
            assert self._child is not None
            self._child.clear_output()
            yield
        except _Failed:
            if self._child is None and not self._closed:
                self._start()  # its successor warms up while we think
            raise
        except BaseException:
            self._stop()  # interrupted half way: its next reply would answer the wrong question
            raise

    def _handshake(self) -> Traits:
        spec, install = self._spec, ""
        try:
            declared = self._reply(START_SECONDS)
            install = declared["install"]
            _check_options(spec, declared["options"])
            version = self._reply(START_SECONDS)
        except _Failed as failed:
            reason = failed.fields["message"].strip() or "its process died"
            missing = "No module named" in reason and install not in reason
            remedy = f" To get it: {install}" if install and missing else ""
            if "No module named" in reason and not install:
                remedy = " Install it, or name its folder in the SPEC with env.PYTHONPATH=DIR."
            where = f" in {spec.python}" if spec.python else ""
            raise InputError(
                f"The backend {spec.name} cannot be used{where}: {reason.rstrip('.')}.{remedy}"
            ) from None
        return Traits(version, install, frozenset(declared["hooks"]), **declared["flags"])

    def _send(self, method: str, *arguments: Any) -> None:
        assert self._child is not None and self._child.popen.stdin is not None
        with contextlib.suppress(OSError):  # a dead worker is noticed by its missing reply
            wire.send(self._child.popen.stdin, (method, arguments))

    def _reply(self, limit: float) -> Any:
        child, started = self._child, time.monotonic()
        assert child is not None
        while True:
            with contextlib.suppress(queue.Empty):
                reply = self._replies.get(timeout=POLL_SECONDS)
                break
            if child.popen.poll() is not None:
                child.end()  # a program that it forked may still hold the pipe open
                continue
            try:
                child.watch(started, limit)
            except Overrun as overrun:
                self._stop()
                kind = "hang" if overrun.resource == "time" else "crash"
                raise _Failed(kind=kind, message=str(overrun)) from None
        if reply is None:
            code = child.wait(START_SECONDS)
            self._stop()
            message = death_message(code, child.output)
            raise _Failed(kind="crash", signal=max(0, -code), message=message)
        succeeded, payload = reply
        if not succeeded:
            raise _Failed(**payload)
        return payload


def _require_room(message: str) -> None:
    """A full disk says nothing of the model, so it must never be saved as a verdict."""
    for code in (errno.ENOSPC, errno.EDQUOT):
        if os.strerror(code) in message:
            raise OSError(code, os.strerror(code))


def _forward(stream: IO[bytes], replies: "queue.SimpleQueue[Any]") -> None:
    try:
        with stream:
            while (reply := wire.receive(stream)) is not None:
                replies.put(reply)
    finally:
        replies.put(None)


def _check_options(spec: Spec, declared: Mapping[str, str] | None) -> None:
    if declared is None:
        return
    prefixes = tuple(key for key in declared if key.endswith("."))
    for key in spec.options:
        if key not in declared and not key.startswith(prefixes):
            known = [f"{name}KEY" if name in prefixes else name for name in declared]
            known += ["python", "env.NAME"]
            raise InputError(
                f"The backend {spec.name} has no option {key!r}.{suggestion(key, known)} "
                f"Its options: {', '.join(known)}."
            )
