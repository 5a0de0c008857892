"""Zips of tensors: NumPy's .npz, and what `torch.save` writes."""

import zipfile
from functools import partial
from pathlib import Path

from onnx import TypeProto

from reducer.files.archive import is_litter, open_zip, pytorch_folder
from reducer.files.elements import check_size
from reducer.files.refusal import FETCH_AGAIN, Refusal, listing
from reducer.files.tensors.found import Bundle, Item, Wanted
from reducer.files.tensors.layout import bundles_in, by_name
from reducer.files.tensors.npy import read_npy
from reducer.files.tensors.pickles import unpickle
from reducer.files.tensors.torch_tensors import BIG_ENDIAN


def read_zip(path: Path, origin: str, wanted: Wanted, hint: str) -> list[Bundle]:
    with open_zip(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
        if folder := pytorch_folder(names):
            return bundles_in(read_pytorch(archive, folder), origin, wanted, hint)
    arrays = [name for name in names if name.endswith(".npy") and not name.startswith("__MACOSX")]
    if others := [name for name in names if name not in arrays and not is_litter(Path(name))]:
        raise Refusal(
            f"it is a zip of {listing(others)}, not an .npz. Unpack it, and give the files or "
            "the folder."
        )
    if len(set(arrays)) < len(arrays):
        raise Refusal(f"it holds several arrays of one name. {FETCH_AGAIN}")
    items = {name[:-4]: Item(origin, partial(_read_member, path, name)) for name in arrays}
    return [by_name(items, origin, wanted)]


def read_pytorch(archive: zipfile.ZipFile, folder: str) -> object:
    """The folder holds a pickle, and under data/ a file for each storage that it names."""
    check_size(size := sum(member.file_size for member in archive.infolist()))
    order = f"{folder}/byteorder"
    if order in archive.namelist() and archive.read(order) != b"little":
        raise Refusal(BIG_ENDIAN)
    pickle = archive.read(f"{folder}/data.pkl")
    return unpickle(pickle, lambda key: archive.read(f"{folder}/data/{key}"), size)


def _read_member(path: Path, name: str, declared: TypeProto) -> object:
    with open_zip(path) as archive, archive.open(name) as file:
        return read_npy(file)
