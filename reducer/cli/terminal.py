"""The one way out to the user's streams. Whatever a model or a backend says stays inert text."""

import contextlib
import io
import json
import math
import os
import shlex
import sys
import textwrap
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TextIO, TypeAlias

from rich.cells import cell_len
from rich.console import Console

from reducer.report.spelling import printable

WIDEST_COLUMN = 48  # one long name does not push the other rows off the screen


class Styled(NamedTuple):
    text: str
    style: str
    """In rich's words, such as "bold red"."""


Line: TypeAlias = str | Styled


def shell_line(words: Iterable[str]) -> str:
    """A command to paste. What cannot be printed is spelled $'...', which shells read back."""

    def spelled(byte: int) -> str:
        return chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\{byte:03o}"

    return " ".join(
        shlex.quote(word)
        if word.isprintable()
        else f"$'{''.join(map(spelled, os.fsencode(word)))}'"
        for word in words
    )


def columns(rows: Sequence[Sequence[str]], indent: str = "  ") -> list[str]:
    """Rows of equal length, aligned. Nothing is cut off, so that names can be copied."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(cell_len, each)), WIDEST_COLUMN) for each in zip(*cells, strict=True)]

    def padded(row: list[str]) -> Iterable[str]:
        return (
            cell + " " * (size - cell_len(cell)) for cell, size in zip(row, widths, strict=True)
        )

    return [(indent + "  ".join(padded(row))).rstrip() for row in cells]


class Screen:
    """A standard stream. Once its reader has gone, what is written to it is dropped."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream or io.StringIO()  # Python gives None for a stream that is closed
        self._lock = threading.RLock()
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")

    @property
    def is_terminal(self) -> bool:
        return self._stream.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")

    @property
    def is_plain(self) -> bool:
        """No colours, and no redrawing."""
        return not self.is_terminal or bool(os.environ.get("NO_COLOR"))

    @cached_property
    def console(self) -> Console:
        return Console(file=self._stream, markup=False, emoji=False, highlight=False)

    def can_encode(self, text: str) -> bool:
        return text.encode(self._stream.encoding or "utf-8", "ignore") == text.encode()

    def say(self, *lines: Line) -> None:
        """A terminal gets sentences wrapped between words; indented lines stay whole, to copy."""
        with self._writing():
            for line in lines:
                text, style = Styled(line, "") if isinstance(line, str) else line
                text = self._wrapped(printable(text))
                if self.is_plain:
                    self._stream.write(text + "\n")
                else:
                    self.console.print(text, style=style, soft_wrap=True)

    def emit(self, data: Mapping[str, Any]) -> None:
        """A line of JSON, which is plain ASCII."""
        with self._writing():
            self._stream.write(json.dumps(_finite(data), allow_nan=False) + "\n")

    def _wrapped(self, text: str) -> str:
        if not self.is_terminal or text.startswith(" "):
            return text
        return textwrap.fill(
            text,
            self.console.width,
            subsequent_indent="    ",
            break_long_words=False,
            break_on_hyphens=False,
        )

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
                self._stream.flush()
            except OSError:
                self._silence()

    def _silence(self) -> None:
        """Python flushes the stream once more at exit, and that must not fail either."""
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), self._stream.fileno())


def standard_screens() -> tuple[Screen, Screen]:
    return Screen(sys.stdout), Screen(sys.stderr)


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become the strings "nan" and "inf"."""
    if isinstance(value, Mapping):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
