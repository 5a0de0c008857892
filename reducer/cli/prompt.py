"""Reads the user's lines: with editing, history and completion on a terminal, plainly on a pipe."""

import io
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeAlias

from reducer.cli.terminal import Screen

MOST_COMPLETIONS = 200

Read: TypeAlias = Callable[[], str | None]
"""The next line, or None at the end of the input."""
Choices: TypeAlias = Callable[[list[str]], Iterable[str]]
"""What may follow the words typed so far."""


class _LineDropped(Exception):
    """Ctrl-C at the prompt drops the line, as in a shell."""


def plain_reader(prompt: str, out: Screen) -> Read:
    """A piped line is echoed, so that the output reads as a sitting does."""
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    typed = sys.stdin is not None and sys.stdin.isatty()

    def read() -> str | None:
        if typed:
            print(prompt, end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline() if sys.stdin else ""
        if not typed:
            out.say((prompt + line).rstrip())
        elif not line:
            print(file=sys.stderr)
        return line.strip() if line else None

    return read


def editing_reader(prompt: str, out: Screen, choices: Choices) -> Read:
    if not (out.is_terminal and sys.stdin and sys.stdin.isatty()):
        return plain_reader(prompt, out)
    # Imported here, as it would add a seventh of a second to every run that has no prompt.
    from prompt_toolkit import PromptSession
    from prompt_toolkit.completion import CompleteEvent, Completer, Completion
    from prompt_toolkit.document import Document
    from prompt_toolkit.shortcuts import CompleteStyle

    class Names(Completer):
        def get_completions(self, document: Document, _: CompleteEvent) -> Iterator[Completion]:
            *before, word = document.text_before_cursor.lstrip().split(" ")
            for choice in islice(_completions(word, choices(before)), MOST_COMPLETIONS):
                yield Completion(_quoted(choice), -len(word))

    session: PromptSession[str] = PromptSession(
        prompt,
        completer=Names(),
        complete_style=CompleteStyle.READLINE_LIKE,
        interrupt_exception=_LineDropped,
    )

    def read() -> str | None:
        while True:
            try:
                return session.prompt(handle_sigint=False).strip()
            except EOFError:
                return None
            except _LineDropped:
                continue

    return read


def _completions(word: str, choices: Iterable[str]) -> list[str]:
    """Those that start with the word; failing that, those that hold it anywhere."""
    usable, word = [each for each in choices if each.isprintable()], word.lstrip("'\"")
    starting = [each for each in usable if each.startswith(word)]
    return starting or [each for each in usable if word in each]


def _quoted(name: str) -> str:
    if not set(name) & set(" '\""):
        return name
    return "'" + name.replace("'", "'\"'\"'") + "'"
