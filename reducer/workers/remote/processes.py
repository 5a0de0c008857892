"""A worker and a script on the far side, with the faces that they have here."""

import contextlib
import errno
import os
import pickle
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reducer.errors import FarSideError
from reducer.workers.channel import LAST_CHANCE_SECONDS, Died, Dropped
from reducer.workers.environment import (
    TEMPORARY_FOLDER_VARIABLES,
    backend_environment,
    worker_environment,
)
from reducer.workers.local_channel import LEAST_FREE_BYTES
from reducer.workers.process import TAIL_BYTES, Host, Overrun
from reducer.workers.remote import sending
from reducer.workers.remote.link import Route
from reducer.workers.spec import Spec

WAIT_SECONDS = 1.0  # of each request, since the far side does nothing else meanwhile
PICKLE_PROTOCOL = 4  # only what goes there is pickled
_PLAIN_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)


class _Process:
    def __init__(self, spec: Spec, host: Host) -> None:
        self.link, self._echo = Route.of(spec, host).link(), host.echo
        self.number = self.link.new_number()
        self.home = f"{self.link.folder}/process-{self.number}"
        self.tail, self.free_bytes = b"", LEAST_FREE_BYTES

    def start(self, argv: list[str], env: Mapping[str, str], *, is_worker: bool) -> None:
        env = {**env, **dict.fromkeys(TEMPORARY_FOLDER_VARIABLES, self.home)}
        self.link.tell("start", self.number, argv, env, is_worker)

    def reply(self, limit: float) -> Any:
        """Only time that was waited over there counts, so a slow network makes no hang."""
        left = limit or LAST_CHANCE_SECONDS
        while left > 0:
            news = self.link.ask("wait", self.number, min(left, WAIT_SECONDS))
            self.tail = (self.tail + news["output"])[-TAIL_BYTES:]
            self.free_bytes, self.link.too_large = news["free"], news["too_large"]
            if self._echo and news["output"]:
                self._echo(news["output"].decode(errors="replace"))
            if "reply" in news:
                return news["reply"]
            if self.number in self.link.too_large:
                raise Overrun.of_memory(self.link.memory_limit)
            if "code" in news:
                raise Died(news["code"], self.tail.decode(errors="replace"))
            left -= WAIT_SECONDS
        raise Overrun.of_time(limit)

    def stop(self, *files: str) -> None:
        with contextlib.suppress(Dropped):
            self.link.tell("stop", self.number)
            self.link.tell("remove", [self.home, *files])


class RemoteChannel:
    def __init__(self, spec: Spec, host: Host, fill: int) -> None:
        self._spec, self._process = spec, _Process(spec, host)
        self._link = self._process.link
        self.machine = self._link.machine
        self._outbox = f"{self._process.home}/written"
        self._models: list[str] = []
        self._next_models: list[str] = []
        argv = [f"{self._link.code}/reducer/workers/worker_main.py", self._process.home]
        self._process.start(argv, worker_environment(spec, fill), is_worker=True)

    def await_start(self, seconds: float) -> bool:
        return True

    def ready(self) -> bool:
        return not self._link.dropped and self._process.number not in self._link.too_large

    def share(self, file: Path) -> str:
        if file.suffix == ".py":
            return sending.send_adapter(self._link, file, self._process.home)
        self._next_models.append(sending.send_model(self._link, file))
        return self._next_models[-1]

    def reserve(self, file: Path) -> str:
        self._link.tell("empty", self._outbox)
        return f"{self._outbox}/{file.name}"

    def retrieve(self, file: Path) -> None:
        for name in self._link.ask("listing", self._outbox):
            if not _PLAIN_NAME.fullmatch(name):  # the far side does not choose where we write
                continue
            with file.with_name(name).open("wb") as ours:
                while chunk := self._link.ask("read", f"{self._outbox}/{name}", ours.tell()):
                    ours.write(chunk)

    def send(self, message: Any) -> None:
        if self._models:
            self._link.tell("remove", self._models)
        self._models, self._next_models, self._process.tail = self._next_models, [], b""
        data = pickle.dumps(message, PICKLE_PROTOCOL)
        parts = sending.pieces(self._link, data, sending.bytes_in(message))
        self._link.tell("send", self._process.number, parts)

    def leave(self) -> None:
        """The far side minds the memory of all its processes."""

    def receive(self, limit: float) -> Any:
        return self._process.reply(limit)

    def require_room(self, code: int | None) -> None:
        if code or self._process.free_bytes < LEAST_FREE_BYTES:
            raise FarSideError(
                f"At the end of via={self._spec.via_text}, a file cannot be written: "
                f"{os.strerror(code or errno.ENOSPC)}. Make room in "
                f"{os.path.dirname(self._link.folder)} there, or end the command with "
                "`env TMPDIR=DIR`."
            )

    def close(self) -> None:
        self._process.stop(*self._models, *self._next_models)


class RemoteScript:
    """It runs in a copy of its folder, so it shows that the files need nothing else."""

    def __init__(self, spec: Spec, host: Host, argv: Sequence[str | Path]) -> None:
        self._spec, self._host, self._argv = spec, host, argv
        self._process: _Process | None = None
        self.output = ""
        with contextlib.suppress(Dropped):
            self._start()

    def _start(self) -> _Process:
        process, argv = _Process(self._spec, self._host), list[str]()
        for word in self._argv:
            if isinstance(word, Path):
                there = f"{process.home}/files-{len(argv)}"
                sending.send_folder(process.link, word.parent, there)
                word = f"{there}/{word.name}"
            argv.append(word)
        process.start(argv, backend_environment(self._spec), is_worker=False)
        self._process = process
        return process

    def wait(self, limit: float) -> int:
        def exit_code() -> int:
            process = self._process
            if process is None or process.link.dropped:
                process = self._start()
            try:
                while True:
                    process.reply(limit)
            except Died as died:
                self.output = died.output
                return died.code

        try:
            return Route.of(self._spec, self._host).persist(exit_code)
        finally:
            self.end()

    def end(self) -> None:
        if self._process:
            self._process.stop()
            self._process = None
