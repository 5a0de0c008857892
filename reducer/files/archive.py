"""Zip files that may be a stranger's: bounded in size, and confined to their folder."""

import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from reducer.files import limits
from reducer.files.foreign import PYTORCH, TENSORFLOW
from reducer.files.refusal import FETCH_AGAIN, Refusal, amount, gist

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError)
_ENCRYPTED = 0x1
_UNPACK = "If you trust it, unpack it yourself and give the folder."


def is_zip(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def leaves_folder(name: str) -> bool:
    """Whether a path from a file is absolute or climbs, with either kind of slash."""
    path = PureWindowsPath(name)
    drive = Path(name).drive  # x:0 is one on Windows alone
    return bool(path.root or drive) or ".." in path.parts or "\0" in name


def pytorch_folder(names: list[str]) -> str | None:
    """The folder within a zip that `torch.save` wrote, if it is one."""
    folders = (name.removesuffix("/data.pkl") for name in names if name.endswith("/data.pkl"))
    return next((folder for folder in folders if f"{folder}/version" in names), None)


def is_litter(path: PurePosixPath | Path) -> bool:
    """What file managers and version control leave among a user's files."""
    return any(part.startswith(".") or part == "__MACOSX" for part in path.parts)


@contextmanager
def open_zip(path: Path | IO[bytes]) -> Iterator[zipfile.ZipFile]:
    """The zip, its members vetted. Damage that shows while reading them is refused too."""
    try:
        with zipfile.ZipFile(path) as archive:
            _vet(archive.infolist())
            yield archive
    except _DAMAGE as error:
        raise Refusal(f"the zip is truncated or damaged ({gist(error)}). {FETCH_AGAIN}") from None


def unpack(path: Path, folder: Path) -> None:
    with open_zip(path) as archive:
        _refuse_other_models(archive.namelist())
        for member in archive.infolist():
            _vet_path(member)
        needed = sum(member.file_size for member in archive.infolist())
        if needed > shutil.disk_usage(folder).free:
            raise Refusal(f"it unpacks to {amount(needed)}, more than is free. Free some disk.")
        for member in archive.infolist():
            name = member.filename.replace("\\", "/")
            if name.endswith("/"):
                continue
            target = folder / name
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("xb") as copy, archive.open(member) as content:
                    shutil.copyfileobj(content, copy, limits.MIB)
            except (FileExistsError, NotADirectoryError):
                raise Refusal(f"it holds two members named {name!r}. Zip it again.") from None


def _vet(members: list[zipfile.ZipInfo]) -> None:
    size = sum(member.file_size for member in members)
    if size > limits.ZIP_BYTES or len(members) > limits.ZIP_MEMBERS:
        raise Refusal(
            f"it unpacks to {amount(size)} in {len(members):,} files, and the limit is "
            f"{amount(limits.ZIP_BYTES)} in {limits.ZIP_MEMBERS:,}. {_UNPACK}"
        )
    for member in members:
        name = member.filename
        if member.flag_bits & _ENCRYPTED:
            raise Refusal(f"its member {name!r} is encrypted. {_UNPACK}")
        # Python inflates bzip2 and LZMA without a bound, whatever size the member declares.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Refusal(f"its member {name!r} is compressed other than by deflate. {_UNPACK}")


def _refuse_other_models(names: list[str]) -> None:
    if pytorch_folder(names):
        raise Refusal(f"it is {PYTORCH}")
    if {"model.weights.h5", "config.json"} <= {PurePosixPath(name).name for name in names}:
        raise Refusal(f"it is {TENSORFLOW}")
    if names and all(name.endswith(".npy") for name in names):
        raise Refusal("it holds tensors and no ONNX model. Tensors go to --inputs.")


def _vet_path(member: zipfile.ZipInfo) -> None:
    """Only for unpacking: in an .npz, a member's name is a tensor's, such as /enc/Add_output_0."""
    name = member.filename
    if leaves_folder(name) or stat.S_ISLNK(member.external_attr >> 16):
        raise Refusal(
            f"its member {name!r} is a link or points outside the zip's folder. Ask for a zip "
            "of plain files with relative names."
        )
    if name.count("/") + name.count("\\") > limits.BRACKET_DEPTH:
        raise Refusal(f"its folders nest more than {limits.BRACKET_DEPTH} deep. {_UNPACK}")
