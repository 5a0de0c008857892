"""How this layer says no: readers give the cause and remedy, and the caller adds the file."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from reducer.errors import InputError

FETCH_AGAIN = "Download or save it again."
_LISTED = 8


class Refusal(Exception):
    """A cause and a remedy that still lack the name of the file."""


@contextmanager
def blaming(culprit: object) -> Iterator[None]:
    """Turn refusals and failures to read into an `InputError` that names `culprit`."""
    try:
        yield
    except Refusal as refusal:
        raise InputError(f"{culprit}: {refusal}") from None
    except FileNotFoundError:
        raise InputError(f"{culprit}: there is no such file or folder. Check the path.") from None
    except OSError as error:
        raise InputError(
            f"{culprit}: {error.strerror or error}. Check the path, its permissions and the "
            "free disk space."
        ) from None
    except MemoryError:
        raise InputError(
            f"{culprit}: it does not fit in memory. Use a smaller one, or a larger machine."
        ) from None


def listing(names: Iterable[object]) -> str:
    """Quoted names for a message, cut short where there are many."""
    quoted = [repr(str(name)) for name in names]
    more = f" and {len(quoted) - _LISTED} more" if len(quoted) > _LISTED else ""
    return (", ".join(quoted[:_LISTED]) or "none") + more


def amount(size: int) -> str:
    """A number of bytes for a message."""
    if size >= 1 << 60:
        return "over 2^60 bytes"
    for shift, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB")):
        if size >= 1 << shift:
            return f"{size / (1 << shift):.4g} {unit}"
    return f"{size:,} bytes"


def gist(error: BaseException) -> str:
    """A library's message on one line. Some quote the whole file, and some come as bytes."""
    said = error.args[0] if len(error.args) == 1 else error
    words = " ".join(
        (said.decode(errors="replace") if isinstance(said, bytes) else str(said)).split()
    )
    words = "".join(char if char.isprintable() else "?" for char in words).rstrip(".")
    return words if len(words) <= 240 else f"{words[:120]} ... {words[-120:]}"
