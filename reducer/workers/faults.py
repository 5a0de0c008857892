"""Reads what a failing backend says, and tells whether two messages mean the same failure.

A leaf: result folders carry a copy for `repro.py`.
"""

from __future__ import annotations

import re
import subprocess
from collections.abc import Collection, Mapping
from typing import Any

_FATAL = re.compile(
    r"Assertion .*failed|panicked at|terminate called|Check failed|UNREACHABLE|Fatal Python error"
    r"|LLVM ERROR|^(?:fatal|FATAL|panic)\b",
    re.MULTILINE,
)
_PATH = re.compile(r"(?<![\w.])(?:[A-Za-z]:)?(?:[/\\][\w.+@-]+){2,}")
_NUMBER = r"-?(?:0x[0-9a-fA-F]+|\d+(?:\.\d+)?(?:e[-+]?\d+)?)"
_SIZES = re.compile(r"[\[{(<][\s,x#?*-]*[\]})>]|#(?:[\s,x]+#)*")
_TOKEN = re.compile(r"[\w/#%$]+(?:\.\d+\w*)*")
# Names that a tool makes up: from one of the model's, with a counter or a hash, or for a fusion.
_MADE_UP = re.compile(
    r"#[_/]|[_/]#|^%\w|[^\W\d][_./]\d+(?![^\W_])|(?<![^\W_])(?:[0-9a-f]{8,}|tmp\w{6,}|fused_)"
)
# Any other is known by what it is said to be, as in "Name:'reorder'" or "tensor x_scaled".
_NAMED = re.compile(
    r"(?i)\b((?:name|node|tensor|input|output|initializer|layer|buffer|arg)(?::? |:|=))"
    r"(?:(['\"`]).*?\2|\w*[_/][\w/]*|(?:(?<=node )|(?<=arg ))\([^()]*\))"
)
_CODE = re.compile(r"\b(?:[A-Z_]{4,} |\w*(?:Error|Exception)):")
_FEWEST_WORDS = 4  # fewer tell no error from another
_LONGEST = 400  # characters: what follows is usually a dump of values


def describe_exception(error: BaseException) -> dict[str, Any]:
    """An adapter's exception as the fields of a `Fault`."""
    if isinstance(error, subprocess.CalledProcessError):
        said = error.stderr or error.output or ""
        text = said.decode(errors="replace") if isinstance(said, bytes) else str(said)
        if error.returncode < 0:
            return {"kind": "crash", "signal": -error.returncode, "message": text.strip()}
        return {"kind": "error", "message": text.strip() or f"exit code {error.returncode}"}
    text = str(error).strip()
    if isinstance(error, NotImplementedError):
        return {"kind": "error", "message": text or "not implemented", "unsupported": True}
    plain = type(error) in (RuntimeError, Exception) and text
    return {"kind": "error", "message": text if plain else f"{type(error).__name__}: {text}"}


def death_message(exit_code: int, log: str) -> str:
    """Why a process died, given the end of what it printed. A signal may come without a word."""
    said = last_words(log)
    if exit_code < 0:
        return said
    return f"the process ended with exit code {exit_code}\n{said or log.strip()[-500:]}".strip()


def last_words(log: str) -> str:
    """What a dying process printed, from the reason on; empty if it gave none."""
    found = _FATAL.search(log)
    if not found:
        return ""
    lines = log[log.rfind("\n", 0, found.start()) + 1 :].strip().splitlines()
    if len(lines) > 1 and (lines[0].endswith(":") or "terminate called" in lines[0]):
        lines[:2] = [f"{lines[0]} {lines[1].strip()}"]
    return "\n".join(lines[:20])


def signature(
    message: str, operators: Mapping[str, str], tensors: Collection[str]
) -> tuple[str, list[str]]:
    """A message's first line less names, numbers, paths and addresses, and the operators blamed.

    `operators` maps each node's name to its operator, and `tensors` has the other names.
    """
    line = next(iter(message.strip().splitlines()), "")[: 10 * _LONGEST]
    words = {name: operator for name, operator in operators.items() if name}
    words.update({operator: operator for operator in operators.values()})
    blamed = set()
    for name in sorted(
        (n for n in {*words, *tensors} if n and n in line and not n.isdigit()), key=_longest_first
    ):
        # A name that is an ordinary word, such as "input", counts only where it is quoted.
        is_word = name.isalpha() and words.get(name) != name
        before, after = (r"(?<=['\"`(%])", r"(?=['\"`):])") if is_word else (r"(?<!\w)", r"(?!\w)")
        stand_in = name if words.get(name) == name else "#"  # operators stay
        if not (is_word or stand_in == name):  # a tool may have added to it: t17_scaled
            before, after = r"(?<![^\W_])", r"(?![^\W_])"
        line, count = re.subn(before + re.escape(name) + after, stand_in, line)
        if count and name in words:
            blamed.add(words[name])
    line = _NAMED.sub(r"\1#", _PATH.sub("#", line))
    line = re.sub(r"'[^' ]*[#\d/_][^' ]*'|\"[^\" ]*[#\d/_][^\" ]*\"|''", "#", line)
    line = _TOKEN.sub(lambda token: "#" if _MADE_UP.search(token[0]) else token[0], line)
    line = re.sub(_NUMBER, "#", line)
    return _collapsed(line)[:_LONGEST], sorted(blamed)


def same_signature(first: tuple[str, Collection[str]], second: tuple[str, Collection[str]]) -> bool:
    """A message may list several operators, of which the smaller model keeps some. It may also
    name one that a fusion made, which only one of the models happens to hold. And a node with a
    name that a tool made up has no known operator."""
    either = "|".join(map(re.escape, {*first[1], *second[1]})) or "(?!)"
    operator = re.compile(rf"(?<!\w)(?:{either})(?!\w)")
    texts = [_collapsed(operator.sub("#", text)) for text, _ in (first, second)]
    before, now = ({*blamed, *operator.findall(text)} for text, blamed in (first, second))
    return _same_words(*texts) and bool(before & now or not (before and now))


def is_reworded(first: tuple[str, Collection[str]], second: tuple[str, Collection[str]]) -> bool:
    """In another release, a message may have another code or class, and a few words more."""
    words = (re.findall("[a-z]+", _CODE.sub("", text).lower()) for text, _ in (first, second))
    short, long = sorted(words, key=len)
    rest, before, now = iter(long), set(first[1]), set(second[1])
    is_within = len(short) >= max(_FEWEST_WORDS, len(long) / 2) and all(w in rest for w in short)
    return is_within and bool(before & now or not (before and now))


def _same_words(first: str, second: str) -> bool:
    """Where one has a name, an identifier in the other is a name too."""
    if _TOKEN.split(first) != _TOKEN.split(second):
        return False
    pairs = zip(_TOKEN.findall(first), _TOKEN.findall(second), strict=True)
    return all(a == b or ("#" in (a, b) and re.search("[_/]", a + b)) for a, b in pairs)


def _collapsed(line: str) -> str:
    """Lists and shapes of any length become one mark."""
    while (shorter := _SIZES.sub("#", line).replace("##", "#")) != line:
        line = shorter
    return " ".join(line.split())


def _longest_first(name: str) -> tuple[int, str]:
    return -len(name), name
