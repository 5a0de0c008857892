"""Our end of a connection. A run has one for each `via=`, which all its processes there share."""

import contextlib
import itertools
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec

from reducer.errors import FarSideError, InputError
from reducer.workers.channel import Dropped
from reducer.workers.clearing import end_group
from reducer.workers.machine import Machine
from reducer.workers.process import Host
from reducer.workers.remote.stream import GREETING, Stream
from reducer.workers.spec import Spec

T = TypeVar("T")

DEFAULT_PYTHON = "python3"
CONNECT_SECONDS = 600  # the command may pull an image, or wait in a cluster's queue
CLOSE_SECONDS = 10
FIRST_PAUSES = (1.0,)
"""Seconds before each new try, where there has never been a connection: it may be a typo."""
PAUSES = (0.0, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0)
UNANSWERED_BYTES = 16 << 20  # what may wait in our memory to be sent

# ssh hands its arguments to a shell and docker does not, so no quoting of `-c CODE` suits both.
# With -i, Python runs each line of its standard input as it comes, and the rest stays unread.
_FLAGS = ("-I", "-q", "-i")
_REFUSALS = {  # by the exit code that tells them
    81: ("os.isatty(0)", "it gets a terminal, which garbles data. Leave out -t."),
    82: ("sys.version_info < (3, 10)", "it is older than 3.10. Name another with python=."),
    83: ("os.name != 'posix'", "the far side must be Linux."),
}
_START = """
import pathlib, shutil, tempfile
code = ""
try:
    code = tempfile.mkdtemp(prefix="onnx-reduce-")
    pathlib.Path(code, "reducer/workers/remote").mkdir(parents=True)
    for name, source in files.items():
        pathlib.Path(code, name).write_bytes(source)
    sys.path.insert(0, code)
    from reducer.workers.remote.agent import serve
    serve(code)
except BaseException as error:
    sys.stderr.write("%s: %s\\n" % (type(error).__name__, error))
finally:
    shutil.rmtree(code, ignore_errors=True)
    os._exit(0)
"""


def _first_lines() -> bytes:
    workers = Path(__file__).parent.parent
    files = {
        f"reducer/workers/{path.relative_to(workers).as_posix()}": path.read_bytes()
        for path in workers.rglob("*.py")
    }
    lines = ["import os, sys; sys.ps1 = ''"]
    lines += [f"_ = {test} and os._exit({code})" for code, (test, _) in _REFUSALS.items()]
    lines += [f"files = { {'reducer/__init__.py': b'', **files}!a}; exec({_START!a})", ""]
    return "\n".join(lines).encode()


class Link:
    """One run of the command. Once it has dropped, its processes and files there are gone."""

    def __init__(self, argv: list[str], host: Host) -> None:
        self._host, self._said = host, b""
        self._numbers, self._unanswered = itertools.count(1), 0
        self.dropped = ""
        self.stored: set[str] = set()
        """The hashes of the tensors that it has."""
        self.stores: set[Path] = set()
        """Our folders that they came from."""
        self.has_adapters = False
        self.too_large: list[int] = []
        """The processes that it has ended for their memory."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        try:
            self._command = host.scratch.spawn([*argv, *_FLAGS], **pipes)
        except OSError as error:
            raise InputError(f"via={argv[0]} cannot be started: {error.strerror}.") from None
        stdin, stdout, stderr = self._command.stdin, self._command.stdout, self._command.stderr
        assert stdin and stdout and stderr
        self._drainer = threading.Thread(target=self._drain, args=(stderr,), daemon=True)
        self._drainer.start()
        try:
            self._start_agent(stdin, stdout)
            self._stream = Stream(stdout, stdin)
            hello = self.ask("hello", host.memory_limit)
        except BaseException:
            self._end_command()
            raise
        self.machine = msgspec.convert(hello["machine"], Machine)
        self.folder, self.code = str(hello["folder"]), str(hello["code"])
        self.memory_limit = int(hello["memory_limit"])

    def _start_agent(self, stdin: IO[bytes], stdout: IO[bytes]) -> None:
        timer = threading.Timer(CONNECT_SECONDS, end_group, [self._command.pid])
        timer.daemon, started = True, time.monotonic()
        timer.start()
        try:
            with contextlib.suppress(OSError):
                stdin.write(_first_lines())
                stdin.flush()
            while (line := stdout.readline(4096)) not in (GREETING, b""):
                self._note(line)
        finally:
            timer.cancel()
        if not line:
            for stream in (stdin, stdout):
                with contextlib.suppress(OSError):
                    stream.close()
            if time.monotonic() - started >= CONNECT_SECONDS:
                raise InputError(f"The command of via= started no Python in {CONNECT_SECONDS} s.")
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._command.wait(CLOSE_SECONDS)
            code = self._end_command()
            if code in _REFUSALS:
                raise InputError(f"The Python of via= cannot be used: {_REFUSALS[code][1]}")
            hint = " Does it pass its standard input on, as `docker exec -i` does?" * (code == 0)
            raise self._drop(f"it ended with exit code {code}.{hint}")

    def new_number(self) -> int:
        return next(self._numbers)

    def tell(self, method: str, *arguments: Any) -> None:
        """A request whose answer is not waited for."""
        if self.dropped:
            raise Dropped(self.dropped)
        self._unanswered += self._stream.send((0, method, arguments))
        if self._unanswered > UNANSWERED_BYTES:
            self.ask("ping")

    def ask(self, method: str, *arguments: Any) -> Any:
        if self.dropped:
            raise Dropped(self.dropped)
        number, self._unanswered = self.new_number(), 0
        self._stream.send((number, method, arguments))
        try:
            while (answer := self._stream.receive())[0] != number:
                pass  # the wait for that one was interrupted
        except EOFError as error:
            self._stream.close()
            raise self._drop(f"{error}.") from None
        return answer[1]

    def close(self) -> None:
        """Waits while the far side clears up."""
        if not self.dropped:
            self.dropped = "it was closed."
            self._stream.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._command.wait(CLOSE_SECONDS)
            self._end_command()

    def _drop(self, reason: str) -> Dropped:
        self._end_command()
        lines = self._said.decode(errors="replace").replace(">>> ", "").strip().splitlines()
        self.dropped = "\n".join([reason, *(f"  {line[:300]}" for line in lines[-5:])])
        return Dropped(self.dropped)

    def _end_command(self) -> int:
        if self._command.poll() is None:
            end_group(self._command.pid)
        self._host.scratch.forget(self._command.pid)
        self._drainer.join(1)
        return self._command.wait()

    def _drain(self, stderr: IO[bytes]) -> None:
        with stderr:
            while line := stderr.readline(4096):
                self._note(line)

    def _note(self, line: bytes) -> None:
        self._said = (self._said + line)[-4096:]


class Route:
    """The way to one interpreter on one machine, with the link that is open now."""

    def __init__(self, spec: Spec, host: Host) -> None:
        self._spec, self._host = spec, host
        self._link: Link | None = None

    @staticmethod
    def of(spec: Spec, host: Host) -> "Route":
        return host.scratch.keep((spec.via, spec.python), lambda: Route(spec, host))

    def link(self) -> Link:
        if self._link is None or self._link.dropped:
            self._link = Link([*self._spec.via, self._spec.python or DEFAULT_PYTHON], self._host)
        return self._link

    def persist(self, work: Callable[[], T]) -> T:
        """Does the work again, over a new connection, whenever that drops."""
        for tries in itertools.count(1):
            try:
                return work()
            except Dropped as dropped:
                pauses = PAUSES if self._link else FIRST_PAUSES
                if tries > len(pauses):
                    raise self._given_up(tries, dropped) from None
                if self._host.echo:
                    self._host.echo(f"Connecting again, since {dropped}\n")
                time.sleep(pauses[tries - 1])
        raise AssertionError

    def _given_up(self, tries: int, dropped: Dropped) -> Exception:
        via, python = self._spec.via_text, self._spec.python or DEFAULT_PYTHON
        if self._link is None:
            return InputError(
                f"via={via} could not start {python}: {dropped}\n"
                f"`{via} {python} --version` must work, without asking for a password."
            )
        return FarSideError(
            f"The connection of via={via} failed {tries} times in a row. The last time, {dropped}"
        )

    def close(self) -> None:
        if self._link:
            self._link.close()
