"""The folder that `repair` writes. A model appears in it only once it has been verified."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec
from filelock import FileLock

from reducer.errors import InputError
from reducer.report.folder import PRIVATE, claiming, write_atomically
from reducer.report.repair import KEPT_NODES, MODEL, RECORD, REPORT, RepairRecord
from reducer.report.repair_text import markdown

_NAMES = (REPORT, KEPT_NODES, f"{MODEL}.data", MODEL)
"""In the order in which they arrive, after the record that lists them as ours."""


class RepairFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.private = path, path / PRIVATE
        self.stage = self.private / "repair"
        self.earlier: RepairRecord | None = None
        with contextlib.suppress(OSError, ValueError):
            self.earlier = msgspec.convert(json.loads((path / RECORD).read_bytes()), RepairRecord)

    @property
    def is_whole(self) -> bool:
        return bool(self.earlier and all((self.path / n).exists() for n in self.earlier.files))

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """On the way out, nothing of ours is left in it but a result and what --resume needs."""
        ours, created = self.earlier.files if self.earlier else [], not self.path.exists()
        for name in (RECORD, *_NAMES):
            if os.path.lexists(self.path / name) and name not in ours:
                raise InputError(
                    f"{self.path / name} is not from an earlier repair, and this one could "
                    "overwrite it. Move it away, or choose another -o."
                )
        lock = FileLock(self.private / "lock", thread_local=False)
        with claiming(self.path):
            self.private.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        try:
            yield
        finally:
            shutil.rmtree(self.stage, ignore_errors=True)
            lock.release()
            with contextlib.suppress(OSError):
                if os.listdir(self.private) in ([], ["lock"]):
                    shutil.rmtree(self.private)
                if created:
                    self.path.rmdir()

    def clear_stage(self) -> None:
        shutil.rmtree(self.stage, ignore_errors=True)
        self.stage.mkdir()

    def commit(self, record: RepairRecord) -> RepairRecord:
        """Replaces the earlier result by what the stage holds. Returns the record as stored."""
        if record.conversion:
            lines = "".join(f"{name}\n" for name in record.conversion.kept_nodes)
            (self.stage / KEPT_NODES).write_text(lines, "utf-8")
        files = sorted({RECORD, REPORT, *os.listdir(self.stage)})
        record = msgspec.structs.replace(record, files=files)
        (self.stage / REPORT).write_text(markdown(record), "utf-8", "backslashreplace")
        for name in reversed(_NAMES):
            (self.path / name).unlink(missing_ok=True)
        text = json.dumps(msgspec.to_builtins(record), indent=2) + "\n"
        write_atomically(self.path / RECORD, text.encode())
        for name in _NAMES:
            if name in files:
                os.replace(self.stage / name, self.path / name)
        return record
