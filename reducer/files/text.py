"""Text as editors and shells save it: Unicode with or without a BOM, and any line end."""

import codecs
import json
import re
from pathlib import Path

from reducer.files import limits
from reducer.files.refusal import Refusal, amount

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1b-\x1f]")
_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?'
_STRING_OR_ODD_SPACE = re.compile(
    rf"({_STRING}|#[^\n]*)|[\xa0\u2000-\u200b\u202f\u3000\ufeff]", re.S
)
_BRACKET = re.compile(rf"{_STRING}|#[^\n]*|([(\[{{<])|((?<!=)>|[)\]}}])", re.S)


def as_text(head: bytes) -> str | None:
    """The start of a file as text without leading space, or None if it is binary."""
    text = codecs.getincrementaldecoder(json.detect_encoding(head))("replace").decode(head)
    return None if _CONTROL.search(text) else text.lstrip("\ufeff").lstrip()


def read_text(path: Path) -> str:
    size = path.stat().st_size
    if size > limits.TEXT_BYTES:
        raise Refusal(
            f"it holds {amount(size)} of text, and the limit is {amount(limits.TEXT_BYTES)}. "
            "Save it in a binary format."
        )
    data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))  # as `json.loads` does
    except UnicodeDecodeError as error:
        raise Refusal(
            f"it is not valid {error.encoding} at byte {error.start:,}. Save it as UTF-8."
        ) from None
    text = re.sub(r"\r+\n?", "\n", text).rstrip("\x1a")  # the end mark of DOS tools
    # Web pages and chats turn indentation into no-break spaces.
    return text if text.isascii() else _STRING_OR_ODD_SPACE.sub(lambda found: found[1] or " ", text)


def check_nesting(text: str) -> None:
    """Parsers recurse once per bracket, and ONNX's C++ parser does so until the process dies."""
    depth = 0
    for match in _BRACKET.finditer(text):
        if match[1]:
            depth += 1
        elif match[2]:
            depth = max(depth - 1, 0)
        if depth > limits.BRACKET_DEPTH:
            raise Refusal(
                f"its brackets nest more than {limits.BRACKET_DEPTH} deep, which is the limit. "
                "Check that it is the right file, and that each bracket is closed."
            )
