"""Messages over two byte streams. Both ends use it, and it needs only Python.

A message is JSON with its bytes attached, so reading one runs nothing. Each end also writes a
keepalive while it has nothing to say, which tells a dead connection from a long compile.
"""

import contextlib
import json
import queue
import struct
import threading
import zlib
from typing import IO, Any

GREETING = b"onnx-reduce is listening\n"
"""Before this, the far side may print what it likes, as a login script does."""
KEEPALIVE_SECONDS = 5.0
MISSED_KEEPALIVES = 12
_MARK = b"\x89ORF"
_HEADER = struct.Struct("<4sQQI")  # the mark, the sizes of the JSON and the bytes, a checksum
_READ_BYTES = 1 << 16


def encode(message: Any) -> bytes:
    attached = bytearray()

    def plain(item: Any) -> Any:
        if isinstance(item, bytes | memoryview):
            attached.extend(item)
            return {"bytes": [len(attached) - len(item), len(attached)]}
        if isinstance(item, dict):
            return {"dict": [[plain(key), plain(value)] for key, value in item.items()]}
        if isinstance(item, tuple):
            return {"tuple": list(map(plain, item))}
        return list(map(plain, item)) if isinstance(item, list | set | frozenset) else item

    # An adapter's hook may give a numpy value or a path.
    text = json.dumps(
        plain(message), default=lambda item: item.tolist() if hasattr(item, "tolist") else str(item)
    ).encode()
    checksum = zlib.crc32(attached, zlib.crc32(text))
    return b"".join([_HEADER.pack(_MARK, len(text), len(attached), checksum), text, attached])


def _decode(text: bytes, attached: bytes) -> Any:
    def restored(tagged: dict[str, Any]) -> Any:
        ((kind, parts),) = tagged.items()
        if kind == "bytes":
            return attached[slice(*parts)]
        return dict(parts) if kind == "dict" else tuple(parts)

    return json.loads(text, object_hook=restored)


class Stream:
    """Threads do the reading and writing, so an interrupt never leaves half a message behind."""

    def __init__(self, source: IO[bytes], sink: IO[bytes]) -> None:
        self._source, self._sink = source, sink
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._bytes_read = 0
        for work in (self._read_all, self._write_all):
            threading.Thread(target=work, daemon=True).start()

    def send(self, message: Any) -> int:
        """It does not wait. Returns the size."""
        self._outbox.put(frame := encode(message))
        return len(frame)

    def receive(self) -> Any:
        """Raises EOFError once the other end is gone, silent or not to be understood."""
        missed = 0  # counted, and not timed: we may have been suspended ourselves
        while missed < MISSED_KEEPALIVES:
            before = self._bytes_read
            with contextlib.suppress(queue.Empty):
                message = self._inbox.get(timeout=KEEPALIVE_SECONDS)
                if isinstance(message, EOFError):
                    self._inbox.put(message)
                    raise message
                return message
            missed = missed + 1 if self._bytes_read == before else 0
        raise EOFError(f"nothing came for {missed * KEEPALIVE_SECONDS:.0f} s")

    def close(self) -> None:
        """The other end then reads what was sent, and an end of file."""
        self._outbox.put(b"")

    def _write_all(self) -> None:
        with contextlib.suppress(OSError), self._sink:  # the reader notices a broken connection
            while frame := self._next_frame():
                self._sink.write(frame)
                self._sink.flush()

    def _next_frame(self) -> bytes:
        try:
            return self._outbox.get(timeout=KEEPALIVE_SECONDS)
        except queue.Empty:
            return encode(None)

    def _read_all(self) -> None:
        with self._source:
            try:
                while True:
                    if (message := self._read_message()) is not None:
                        self._inbox.put(message)
            except (EOFError, OSError):
                self._inbox.put(EOFError("it was closed"))
            except (ValueError, TypeError, RecursionError):
                self._inbox.put(EOFError("what came over it was garbled"))

    def _read_message(self) -> Any:
        mark, text_bytes, attached_bytes, checksum = _HEADER.unpack(self._read(_HEADER.size))
        if mark != _MARK:
            raise ValueError
        text, attached = self._read(text_bytes), self._read(attached_bytes)
        if checksum != zlib.crc32(attached, zlib.crc32(text)):
            raise ValueError
        return _decode(text, attached)

    def _read(self, count: int) -> bytes:
        chunks = []
        while count:
            if not (chunk := self._source.read(min(count, _READ_BYTES))):
                raise EOFError
            chunks.append(chunk)
            count -= len(chunk)
            self._bytes_read += len(chunk)
        return b"".join(chunks)
