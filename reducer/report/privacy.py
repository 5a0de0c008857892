"""Takes our machines' paths, users, hosts and secrets out of text that will be shared."""

import os
import re
from collections.abc import Callable, Iterable
from typing import Any

from reducer.workers.machine import PrivateNames, private_names

_SHORTEST_NAME = 2
_LOOK_BACK = 200  # characters, for the start of a name
_PART = r"[^\s/\\'\"`<>|:;,()\[\]{}=]+"
_USUAL_ROOTS = ("home", "Users", "root", "tmp", "var", "private", "mnt", "media")
_BOUNDARY = r"(?:(?<![\w./\\<)\]])|(?<=file://)|(?<=-[IL]))"


class Privacy:
    """A model's names, such as /encoder/layer.0/Add, look like paths, and are left alone."""

    def __init__(
        self,
        names: Iterable[str],
        places: Iterable[str | os.PathLike[str]] = (),
        secrets: Iterable[tuple[str, str]] = (),
        far_sides: Iterable[PrivateNames] = (),
    ) -> None:
        """`places` are folders known to be local, which may have any character in their names.

        `secrets` are names with values, and each value gives way to its name wherever it stands.
        `far_sides` are the other machines that took part.
        """
        self._names = set(names)
        self._secrets = {value: f"<{name}>" for name, value in secrets}
        self._lengths: dict[str, set[int]] = {}  # of the path-like names, by how they begin
        for name in self._names:
            if "/" in name or "\\" in name:
                self._lengths.setdefault(name[:2], set()).add(len(name))
        folders = {form(each) for each in places for form in (os.path.abspath, os.path.realpath)}
        self._words: dict[str, str] = {}
        self._roots = set(_USUAL_ROOTS)
        for machine in (private_names(), *far_sides):
            folders.update(machine.folders)
            self._roots.update(machine.roots)
            self._words |= dict.fromkeys(machine.hosts, "<host>")
            self._words |= dict.fromkeys(machine.users, "<user>")
        known = _any_of(each for each in folders if os.path.dirname(each) != each)
        words = _any_of(word for word in self._words if word not in self._names)
        self._private = re.compile(
            rf"{_BOUNDARY}(?:(?P<known>{known})(?![\w-])|(?P<drive>[A-Za-z]:\\{_PART})"
            rf"|/(?P<root>{_PART})(?=/{_PART}))(?P<rest>(?:[/\\]+{_PART})*)"
            rf"|(?<![\w<])(?P<word>{words})(?![\w>])"
        )

    def scrub(self, text: str) -> str:
        """A path keeps its last part, which tells a reader what kind of file it was."""

        def replacement(found: re.Match[str]) -> str:
            if found["word"]:
                return self._words[found["word"]]
            last = re.split(r"[/\\]", found["rest"])[-1]
            return f"<path>/{self.scrub(last)}" if last else "<path>"

        text = re.sub(_any_of(self._secrets), lambda found: self._secrets[found[0]], text)
        return self._replace(text, replacement)

    def scrub_all(self, item: Any) -> Any:
        """Every text within lists and dicts."""
        if isinstance(item, dict):
            return {key: self.scrub_all(value) for key, value in item.items()}
        if isinstance(item, list | tuple):
            return list(map(self.scrub_all, item))
        return self.scrub(item) if isinstance(item, str) else item

    def blank(self, text: str, mark: str) -> str:
        """With `mark` for each private word or whole path."""
        text = re.sub(_any_of(self._secrets), lambda found: mark, text)
        return self._replace(text, lambda found: mark)

    def _replace(self, text: str, replacement: Callable[[re.Match[str]], str]) -> str:
        def chosen(found: re.Match[str]) -> str:
            root = found["root"]
            # A path of the machine that built the backend names its source, and nobody here.
            if root and root not in self._roots:
                return found[0]
            return found[0] if self._inside_name(text, found.start()) else replacement(found)

        return self._private.sub(chosen, text)

    def _inside_name(self, text: str, start: int) -> bool:
        """Whether one of the model's path-like names covers this place."""
        for first in range(max(0, start - _LOOK_BACK), start + 1):
            for length in self._lengths.get(text[first : first + 2], ()):
                name, end = text[first : first + length], first + length
                # The name /home does not make /home/alice public.
                only_a_root = name.count("/") < 2 and text[end : end + 1] == "/"
                if end > start + 1 and name in self._names and not only_a_root:
                    return True
        return False


def _any_of(texts: Iterable[str]) -> str:
    usable = (text for text in texts if len(text) >= _SHORTEST_NAME)
    return "|".join(map(re.escape, sorted(usable, key=len, reverse=True))) or "(?!)"
