"""The reducer's side of a worker process, which is replaced when it dies, overruns or breaks."""

import contextlib
import errno
import os
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from reducer.errors import InputError
from reducer.graph.store import Value
from reducer.workers import wire
from reducer.workers.channel import Channel, Died, Dropped
from reducer.workers.faults import death_message
from reducer.workers.local_channel import LocalChannel
from reducer.workers.process import Host, Overrun
from reducer.workers.releases import PACKAGES
from reducer.workers.remote.link import Route
from reducer.workers.remote.processes import RemoteChannel
from reducer.workers.runner import Fallback, Fault, Job, Outcome, Outputs, Traits
from reducer.workers.spec import Spec, suggestion
from reducer.workers.spilled import Spilled
from reducer.workers.transform_adapter import TARGET
from reducer.workers.trivial import RELU_OF_X, X, trivial_model

T = TypeVar("T")

START_SECONDS = 300
HOOK_SECONDS = 300
TRIVIAL_SECONDS = 30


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
        self._forked = not fresh
        self._channel: Channel | None = None
        self._traits: Traits | None = None
        self._posted: Posted | None = None
        self._loaded = self._closed = self._raised = False
        self._warm_up()

    @property
    def traits(self) -> Traits:
        if self._traits is None:
            self._persisting(self._meet)
        assert self._traits is not None
        return self._traits

    def run(self, job: Job) -> Outcome:
        def attempt() -> Outcome:
            self._hand_over(posted := self._with_spills(job))
            return posted.outcome or self._answers(posted)

        return self._persisting(attempt)

    def post(self, job: Job) -> Posted:
        """Set it to work. Its time limits count only from when it is collected."""
        posted = self._with_spills(job)
        with contextlib.suppress(Dropped):
            self._hand_over(posted)
        return posted

    def collect(self, posted: Posted) -> Outcome | None:
        """None if its answer was lost, to an interrupted wait or a dropped connection."""
        if posted is self._posted:
            with contextlib.suppress(Dropped):
                posted.outcome = self._answers(posted)
        return posted.outcome

    def abandon(self, posted: Posted, patience: float) -> None:
        """A worker that does not finish within so many seconds is replaced."""
        if posted is self._posted:
            posted.job = replace(posted.job, compile_limit=patience, run_limit=patience)
            self.collect(posted)

    def _persisting(self, work: Callable[[], T]) -> T:
        return Route.of(self._spec, self._host).persist(work) if self._spec.via else work()

    def _meet(self) -> None:
        with self._conversation():
            pass

    def _hand_over(self, posted: Posted) -> None:
        try:
            with self._conversation() as channel:
                self._send_job(channel, posted)
                self._posted = posted
                channel.leave()
        except _Failed as failed:
            posted.outcome = Fault(stage="compile", **failed.fields)

    def _new_spill(self) -> str:
        """The file for large arrays. With no files in common, they travel in the messages."""
        return "" if self._spec.via else self._host.scratch.new_name("values")

    def _with_spills(self, job: Job) -> Posted:
        return Posted(job, [self._new_spill() for _ in range(job.runs + 1)])

    def _send_job(self, channel: Channel, posted: Posted) -> None:
        job, spill = posted.job, posted.spills[0]
        options = dict(self._spec.options if job.options is None else job.options)
        feeds = wire.pack(dict(job.feeds), spill)
        earlier = job.earlier and wire.pack(dict(job.earlier), spill and f"{spill}-earlier")
        model = channel.share(job.model)
        if target := self._target(job):
            options[TARGET] = channel.reserve(target)
        arguments = model, options, feeds, list(job.outputs), posted.spills, earlier
        channel.send(("run", (*arguments, job.stays_compiled)))

    def _target(self, job: Job) -> Path | None:
        """Where a transform's model goes. A runtime's options may be what a far side made up."""
        named = job.options and self._spec.role == "transform" and job.options.get(TARGET)
        return Path(named) if named else None

    def _answers(self, posted: Posted) -> Outcome:
        job, runs, times = posted.job, list[Mapping[str, Value]](), []
        stage: Literal["compile", "run"] = "compile"
        try:
            with self._recovering():
                self._posted = None
                compile_seconds, left = self._reply(job.compile_limit)
                stage = "run"
                for spill in posted.spills[1:]:
                    seconds, taken, packed = self._reply(job.run_limit)
                    values = zip(job.outputs, wire.unpack(packed, spill), strict=True)
                    runs.append(Spilled(dict(values)))
                    times.append(seconds)
                if self._channel and (target := self._target(job)):
                    self._channel.retrieve(target)
        except _Failed as failed:
            return Fault(stage=stage, **failed.fields)
        fallback = Fallback(**left) if left else None
        return Outputs(runs, max(times), compile_seconds, fallback, min(times), taken)

    def call(self, hook: str, *arguments: Any) -> Any:
        """An argument that is a `Path` is a model, which the hook gets the path of."""

        def tagged(channel: Channel, value: Any, spill: str) -> tuple[bool, Any]:
            if isinstance(value, Arrays):
                return True, wire.pack(value, spill)
            return False, channel.share(value) if isinstance(value, Path) else value

        def attempt() -> Any:
            spill = self._new_spill()
            with contextlib.suppress(_Failed), self._conversation() as channel:
                given = [
                    tagged(channel, value, spill and f"{spill}-{at}")
                    for at, value in enumerate(arguments)
                ]
                channel.send(("call", (hook, given, spill)))
                return self._reply(HOOK_SECONDS)
            return None

        return self._persisting(attempt) if hook in self.traits.hooks else None

    def close(self) -> None:
        self._closed = True
        self._stop()

    def _warm_up(self) -> None:
        try:
            self._start()
        except Dropped:
            self._stop()  # it is started again when it is needed

    def _start(self) -> None:
        if self._closed:
            raise _Failed(kind="error", message="the worker is closed")
        spec, host, fill = self._spec, self._host, self._fill
        self._channel = channel = (
            RemoteChannel(spec, host, fill)
            if spec.via
            else LocalChannel(spec, host, fill, forked=self._forked)
        )
        self._loaded = self._raised = False
        channel.send(("load", (channel.share(spec.adapter), dict(spec.options), spec.role)))

    def _stop(self) -> None:
        channel, self._channel, self._posted = self._channel, None, None
        if channel:
            channel.close()

    @contextlib.contextmanager
    def _conversation(self) -> Iterator[Channel]:
        if self._posted:
            self.collect(self._posted)
        with self._recovering():
            if (channel := self._channel) and not (
                channel.ready() and (not self._raised or self._still_works(channel))
            ):
                self._stop()
            if self._channel is None:
                self._start()
            if not self._loaded:
                self._traits, self._loaded = self._handshake(), True
            assert self._channel is not None
            yield self._channel

    def _still_works(self, channel: Channel) -> bool:
        """An error can leave a process failing on everything, as a CUDA context does."""
        if self.traits.slow_compile:  # a new process costs less than finding out
            return False
        model = self._host.scratch.folder / "trivial.onnx"
        model.write_bytes(trivial_model().SerializeToString())
        posted = self._with_spills(Job(model, {"x": X}, ("y",), TRIVIAL_SECONDS, TRIVIAL_SECONDS))
        self._raised = False
        self._send_job(channel, posted)
        outcome = self._answers(posted)
        y: Any = outcome.runs[0]["y"] if isinstance(outcome, Outputs) else None
        return np.array_equal(y, RELU_OF_X)

    @contextlib.contextmanager
    def _recovering(self) -> Iterator[None]:
        try:
            yield
        except _Failed:
            if self._channel is None and not self._closed:
                self._warm_up()  # its successor, while we think
            raise
        except BaseException:
            self._stop()  # interrupted half way: its next reply would answer the wrong question
            raise

    def _handshake(self) -> Traits:
        if self._channel and not self._channel.await_start(START_SECONDS):
            self._forked = False  # if the backend is to blame, a new process will say why
            self._stop()
            self._start()
        spec, install = self._spec, ""
        try:
            declared = self._reply(START_SECONDS)
            install, options = declared["install"], declared["options"]
            _check_options(spec, options)
            settled = self._reply(START_SECONDS)
        except _Failed as failed:
            reason = failed.fields["message"].strip() or "its process died"
            missing = "No module named" in reason and install not in reason
            remedy = f" To get it: {install}" if install and missing else ""
            if "No module named" in reason and not install:
                remedy = " Install it, or name its folder in the SPEC with env.PYTHONPATH=DIR."
            where = f" in {spec.python}" if spec.python else ""
            where += f" via {spec.via_text}" if spec.via else ""
            reason += "" if reason.endswith((".", "?")) else "."
            raise InputError(
                f"The {spec.role} {spec.name} cannot be used{where}: {reason}{remedy}"
            ) from None
        names = None if options is None else tuple(options)
        traits = Traits(hooks=frozenset(declared["hooks"]), options=names, **settled)
        return replace(traits, machine=self._channel.machine if self._channel else None)

    def _reply(self, limit: float) -> Any:
        if (channel := self._channel) is None:
            raise _Failed(kind="error", message="the worker is closed")
        try:
            succeeded, payload = channel.receive(limit)
        except Overrun as overrun:
            self._stop()
            kind = "hang" if overrun.resource == "time" else "crash"
            raise _Failed(kind=kind, message=str(overrun)) from None
        except Died as died:
            channel.require_room(_failed_write(died.output[-4000:], -died.code))
            self._stop()
            message = death_message(died.code, died.output)
            raise _Failed(kind="crash", signal=max(0, -died.code), message=message) from None
        if not succeeded:
            channel.require_room(_failed_write(payload["message"], payload.get("signal", 0)))
            self._raised |= not payload.get("unsupported")
            raise _Failed(**payload)
        return payload


def _failed_write(said: str, died_of: int) -> int | None:
    """A file that cannot be written says nothing of the model, so it is never a verdict."""
    codes = [c for c in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) if os.strerror(c) in said]
    if died_of == getattr(signal, "SIGXFSZ", None):
        codes.append(errno.EFBIG)
    return next(iter(codes), None)


def _check_options(spec: Spec, declared: Mapping[str, str] | None) -> None:
    if declared is None:
        return
    prefixes = tuple(key for key in declared if key.endswith("."))
    for key in spec.options:
        if key not in declared and not key.startswith(prefixes):
            known = [f"{name}KEY" if name in prefixes else name for name in declared]
            known += [*["version"] * (spec.name in PACKAGES), "python", "via"]
            known += ["env.NAME", "share_env"]
            raise InputError(
                f"The {spec.role} {spec.name} has no option {key!r}.{suggestion(key, known)} "
                f"Its options: {', '.join(known)}."
            )
