"""The output folder: claimed by one run, changed all at once, and never at others' expense."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout
from msgspec.structs import replace

from reducer.errors import InputError
from reducer.report import archive
from reducer.report.result import Record, from_json

RESULT = "result.json"
TRANSFORMED = "transformed.onnx"
PRIVATE = ".onnx-reduce"
"""Holds the lock, files on their way in, and what `--resume` needs."""
RESERVED = (
    RESULT,
    "model.onnx",
    "model.onnx.data",
    TRANSFORMED,
    f"{TRANSFORMED}.data",
    "test_data_set_0",
    "test_data_set_1",
    "snippet.py",
    "repro.py",
    "adapter.py",
    "transforms",
    "compare.py",
    "faults.py",
    "read_pb.py",
    "good.onnx",
    "good_inputs",
    "backend",
    "report.md",
    "report.html",
)
"""All that a result may hold at its top level."""
STAGED_ARCHIVE = "bundle.zip"
"""In a stage: the zip, which a commit puts beside the folder."""


def stored_result(folder: Path) -> Record | None:
    """The folder's result.json, if it is one of ours and whole."""
    with contextlib.suppress(OSError, ValueError):
        return from_json((folder / RESULT).read_bytes())
    return None


def write_record(folder: Path, record: Record) -> Record:
    """Comes last: it lists the files beside it, which marks them as ours. Returns it as stored."""
    text = replace(record, files=sorted({*files_in(folder), RESULT})).to_json()
    (folder / RESULT).write_text(text, "utf-8")
    return from_json(text)


def our_files(folder: Path) -> list[str]:
    """Those that are there, and that the folder's result.json lists."""
    record = stored_result(folder)
    return [name for name in files_in(folder) if record and name in record.files]


def files_in(folder: Path) -> list[str]:
    """The files under reserved names, as relative paths."""
    found = []
    for name in RESERVED:
        if os.path.lexists(top := folder / name):
            inside = sorted(top.rglob("*")) if top.is_dir() and not top.is_symlink() else [top]
            found += [path for path in inside if path.is_symlink() or path.is_file()]
    return [path.relative_to(folder).as_posix() for path in found]


def write_atomically(path: Path, data: bytes) -> None:
    partial = path.with_name(path.name + ".partial")
    try:
        partial.write_bytes(data)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def claiming(path: Path) -> Iterator[None]:
    """Turns a lock that is held, or a folder that cannot be made, into advice."""
    try:
        yield
    except Timeout:
        raise InputError(f"{path} is in use by another run. Wait, or choose another -o.") from None
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror}. Choose another -o."
        ) from None


class ResultFolder:
    def __init__(self, path: Path) -> None:
        """Claim the folder, so that a problem with it shows before any work is done."""
        self.path, self.private = path, path / PRIVATE
        self.archive = archive.archive_path(path)
        self._created = not path.exists()
        with claiming(path):
            self.private.mkdir(parents=True, exist_ok=True)
            # The system releases this lock when its process dies, so none is ever left to remove.
            self._lock = FileLock(self.private / "lock", thread_local=False)
            self._lock.acquire(timeout=0)
        self._finish_commit()
        for abandoned in self.private.glob("next*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        self._stages = itertools.count()
        self.earlier = stored_result(path)

    def require_no_foreign_files(self) -> None:
        ours = our_files(self.path)
        foreign = [name for name in files_in(self.path) if name not in ours]
        foreign += [n for n in RESERVED if "." in n and (self.path / n).is_dir()]
        if foreign:
            what = "is not ours, or is damaged" if foreign[0] == RESULT else "is not ours"
            raise InputError(
                f"{self.path / foreign[0]} {what}, and a result could overwrite it. "
                "Move it away, or choose another -o."
            )
        if archive.is_foreign(self.archive):
            raise InputError(
                f"{self.archive} is not ours, and the result's zip would overwrite it. "
                "Move it away, or choose another -o."
            )

    @contextlib.contextmanager
    def staging(self) -> Iterator[Path]:
        """An empty folder to build the next result in. It is discarded unless committed."""
        stage = self.private / f"next-{next(self._stages)}"
        stage.mkdir()
        try:
            yield stage
        finally:
            shutil.rmtree(stage, ignore_errors=True)

    def commit(self, stage: Path) -> None:
        """Replace the earlier result. If the moves are cut short, the next run completes them."""
        try:
            os.rename(stage, self.private / "ready")
            self._finish_commit()
        except KeyboardInterrupt:
            self._finish_commit()
            raise

    def clear(self) -> None:
        """Remove the result that is here, and nothing else."""
        self._remove_archive()
        self._remove(our_files(self.path))
        self._created = True

    def close(self) -> None:
        """Release the folder, and leave nothing of ours in it but a result and its resume state."""
        self._lock.release()
        with contextlib.suppress(OSError):
            if {entry.name for entry in self.private.iterdir()} <= {"lock"}:
                shutil.rmtree(self.private)
            if self._created:
                self.path.rmdir()

    def _finish_commit(self) -> None:
        ready = self.private / "ready"
        if incoming := stored_result(ready):
            # The zip goes first and comes last, so that it is never that of another result.
            self._remove_archive()
            self._remove([name for name in our_files(self.path) if name not in incoming.files])
            waiting = files_in(ready)
            for name in waiting:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            for name in sorted(waiting, key=lambda name: name == RESULT):  # the record goes last
                os.replace(ready / name, self.path / name)
        if (ready / STAGED_ARCHIVE).exists() and not archive.is_foreign(self.archive):
            archive.move_into_place(ready / STAGED_ARCHIVE, self.archive)
        shutil.rmtree(ready, ignore_errors=True)

    def _remove_archive(self) -> None:
        if archive.is_ours(self.archive):
            self.archive.unlink()

    def _remove(self, names: list[str]) -> None:
        for name in reversed(names):  # the record goes last
            (self.path / name).unlink()
        for name in RESERVED:
            with contextlib.suppress(OSError):
                (self.path / name).rmdir()
