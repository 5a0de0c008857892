"""The output folder of a triage: every finished job, the bundles handed out, and the table."""

import contextlib
import itertools
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from reducer.errors import InputError
from reducer.report.folder import claiming, stored_result
from reducer.report.result import TOOL
from reducer.triage import markdown
from reducer.triage.bundles import Bundle
from reducer.triage.job import BUNDLE, JobFailed, JobResult, read_job_result
from reducer.triage.table import Bug, Table, identity_of

PRIVATE = ".onnx-reduce-triage"
JSON, MARKDOWN = "triage.json", "triage.md"
_BUG_NAME = re.compile(r"bug-[0-9]+")


class TriageFolder:
    def __init__(self, path: Path) -> None:
        """Claim the folder, so that a problem with it shows before any work is done."""
        self._path, self._private = path, path / PRIVATE
        self._entries, self._incoming = self._private / "entries", self._private / "incoming"
        self._names_file, self._created = self._private / "bugs.json", not os.path.exists(path)
        self._lock = FileLock(self._private / "lock", thread_local=False)
        with claiming(path):
            self._require_own_tables()
            self._private.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=0)
            shutil.rmtree(self._incoming, ignore_errors=True)
            self._incoming.mkdir(exist_ok=True)
            self._entries.mkdir(exist_ok=True)
        self._identities = self._earlier_bugs()

    def result(self, key: str) -> JobResult | None:
        return read_job_result(self._entries / key)

    @contextlib.contextmanager
    def incoming(self) -> Iterator[Path]:
        """An empty folder, which is discarded unless it is kept."""
        folder = Path(tempfile.mkdtemp(dir=self._incoming))
        try:
            (folder / "entry").mkdir()  # unlike its parent, with the usual permissions
            yield folder / "entry"
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def keep(self, key: str, entry: Path) -> JobResult:
        result = read_job_result(entry)
        if result is None:
            raise JobFailed("Its job gave no whole, verified result.")
        shutil.rmtree(self._entries / key, ignore_errors=True)  # a damaged one
        os.rename(entry, self._entries / key)
        return result

    def hand_out(self, bugs: Sequence[Bug]) -> dict[str, Bug]:
        """One bundle for each bug, under the name that it has had before; and no other."""
        names = {
            identity: name
            for name, identity in self._identities.items()
            if not self._bundle(name).is_obstructed()
        }
        named = {names.get(bug.identity) or self._new_name(bug.identity): bug for bug in bugs}
        self._write(self._names_file, json.dumps(self._identities, indent=2))
        for name in self._identities.keys() - named.keys():
            self._bundle(name).withdraw()
        for name, bug in named.items():
            self._bundle(name).show(self._entries / bug.members[0].key / BUNDLE)
        return named

    def write_table(self, table: Table) -> None:
        self._require_own_tables()
        self._write(self._path / JSON, json.dumps(table, indent=2) + "\n")
        self._write(self._path / MARKDOWN, markdown.render(table))

    def close(self) -> None:
        """A run that did nothing leaves nothing."""
        shutil.rmtree(self._incoming, ignore_errors=True)
        self._lock.release()
        with contextlib.suppress(OSError):
            if not self._names_file.exists():
                self._entries.rmdir()
                shutil.rmtree(self._private)
                if self._created:
                    self._path.rmdir()

    def _bundle(self, name: str) -> Bundle:
        return Bundle(self._path / name)

    def _new_name(self, identity: str) -> str:
        """A name is never given to a second bug, since a report may cite it."""
        names = (f"bug-{number:03}" for number in itertools.count(1))
        name = next(n for n in names if n not in self._identities and self._bundle(n).is_vacant())
        self._identities[name] = identity
        return name

    def _earlier_bugs(self) -> dict[str, str]:
        """By name. The bundles have the last word, so that our own list may be lost or dated."""
        known = {name: str(identity) for name, identity in _read(self._names_file).items()}
        with contextlib.suppress(KeyError, TypeError):
            for bug in _read(self._path / JSON)["bugs"]:
                if record := stored_result(self._path / bug["name"]):
                    known[bug["name"]] = identity_of(record)
        return {name: identity for name, identity in known.items() if _BUG_NAME.fullmatch(name)}

    def _require_own_tables(self) -> None:
        as_json, as_markdown = self._path / JSON, self._path / MARKDOWN
        ours = {
            as_json: _read(as_json).get("tool") == TOOL,
            as_markdown: as_markdown.is_file() and markdown.is_ours(as_markdown.read_bytes()),
        }
        for path, is_ours in ours.items():
            if os.path.lexists(path) and not is_ours:
                raise InputError(
                    f"{path} is not ours, and the table would overwrite it. Move it away, or "
                    "choose another -o."
                )

    def _write(self, path: Path, text: str) -> None:
        with self.incoming() as scratch:
            (scratch / path.name).write_text(text, "utf-8")
            os.replace(scratch / path.name, path)


def _read(path: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, RecursionError):
        if path.is_file() and isinstance(data := json.loads(path.read_bytes()), dict):
            return data
    return {}
