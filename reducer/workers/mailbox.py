"""Receives a worker's messages, with a limit on each wait."""

import os
import queue
import sys
import threading
import weakref
from typing import IO, Any

from reducer.workers import wire
from reducer.workers.scratch import is_readable

_CHUNK_BYTES = 1 << 16


class Mailbox:
    """Reads the pipe itself: a thread in between would slow every quick check."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._pending = stream, bytearray()
        weakref.finalize(self, stream.close)

    def get(self, seconds: float) -> Any:
        """The next message, or None once the worker is gone. Raises `queue.Empty` if it is late."""
        while (message := wire.take_message(self._pending)) is None:
            chunk = self._next_chunk(seconds)
            if not chunk:
                return None
            self._pending += chunk
        return message

    def _next_chunk(self, seconds: float) -> bytes:
        if not is_readable(self._stream.fileno(), seconds):
            raise queue.Empty
        return os.read(self._stream.fileno(), _CHUNK_BYTES)


class ThreadedMailbox(Mailbox):
    """For Windows, which cannot poll a pipe."""

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream)
        self._chunks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._forward, daemon=True).start()

    def _next_chunk(self, seconds: float) -> bytes:
        return self._chunks.get(timeout=seconds)

    def _forward(self) -> None:
        try:
            while chunk := os.read(self._stream.fileno(), _CHUNK_BYTES):
                self._chunks.put(chunk)
        finally:
            self._chunks.put(b"")


def open_mailbox(stream: IO[bytes]) -> Mailbox:
    return ThreadedMailbox(stream) if sys.platform == "win32" else Mailbox(stream)
