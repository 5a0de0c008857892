"""The command on a real pseudo-terminal of 80 by 24, which is also its controlling one."""

import contextlib
import os
import threading

import pytest

from tests.cli.command import PATIENCE, wait_until


class PseudoTerminal:
    def __init__(self, place, *argv, **env):
        termios, fcntl = pytest.importorskip("termios"), pytest.importorskip("fcntl")
        self._ours, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (24, 80))
        self._process = place.start(
            *argv,
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            env={
                **place.env,
                "TERM": "xterm",
                "PYTHONUTF8": "1",
                "PROMPT_TOOLKIT_NO_CPR": "1",
                **env,
            },
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)
        self._bytes, self._seen = b"", 0
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._process.kill()
        self.wait()
        os.close(self._ours)
        print(self.output)  # pytest shows it where the test has failed

    @property
    def output(self):
        return self._bytes.decode(errors="replace")

    def expect(self, text):
        """Wait for the text, in what has come since the last match."""
        wait_until(lambda: text in self.output[self._seen :] or not self._reader.is_alive())
        self._seen = self.output.index(text, self._seen) + len(text)

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def answer(self, prompt, keys):
        self.expect(prompt)
        self.type(keys)

    def wait(self):
        code = self._process.wait(PATIENCE)
        self._reader.join(PATIENCE)
        return code

    def _read(self):
        with contextlib.suppress(OSError):  # how Linux says that the other end is closed
            while chunk := os.read(self._ours, 65536):
                self._bytes += chunk
