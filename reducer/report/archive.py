"""The zip beside a result folder: GitHub takes neither .onnx nor .pb attachments."""

import contextlib
import os
import shutil
import zipfile
from collections.abc import Iterable
from pathlib import Path

GITHUB_LIMIT = 25 * 1000 * 1000
COMMENT = b"written by onnx-reduce"
_HUGE = 64 << 20  # such a file is weights, which barely compress, and takes long to try


def archive_path(folder: str | os.PathLike[str]) -> Path:
    """Also for `.`, `..`, a trailing slash and a name with dots."""
    return Path(os.path.abspath(folder) + ".zip")


def is_ours(path: Path) -> bool:
    if path.is_file() and not path.is_symlink():
        with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return archive.comment == COMMENT
    return False


def is_foreign(path: Path) -> bool:
    return os.path.lexists(path) and not is_ours(path)


def write_archive(path: Path, folder: Path, names: Iterable[str], top: str) -> None:
    """The files `names` of `folder`, in one folder `top`, with no owner or time of their own."""
    with zipfile.ZipFile(path, "w") as archive:
        archive.comment = COMMENT
        for name in names:
            entry = zipfile.ZipInfo(f"{top}/{name}")
            entry.file_size = (folder / name).stat().st_size
            entry.external_attr = 0o100644 << 16
            if entry.file_size < _HUGE:
                entry.compress_type = zipfile.ZIP_DEFLATED
            with (folder / name).open("rb") as source, archive.open(entry, "w") as member:
                shutil.copyfileobj(source, member)


def move_into_place(source: Path, target: Path) -> None:
    """Atomic even where the folder is a mount, and the zip's place is on another file system."""
    try:
        os.replace(source, target)
    except OSError:
        partial = target.with_name(f".{os.getpid()}.zip.partial")
        try:
            shutil.copyfile(source, partial)
            os.replace(partial, target)
        finally:
            partial.unlink(missing_ok=True)
