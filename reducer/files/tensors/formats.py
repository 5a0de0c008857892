"""Tells the format of a file or folder of tensors by its content, and reads it."""

import codecs
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from reducer.files.archive import is_zip
from reducer.files.elements import check_size
from reducer.files.foreign import OLD_PYTORCH, is_safetensors, read_head
from reducer.files.models.locate import data_sets_in, entries_of
from reducer.files.refusal import FETCH_AGAIN, Refusal, blaming
from reducer.files.tensors import npy, protos
from reducer.files.tensors.found import Bundle, Item, Wanted
from reducer.files.tensors.json_text import parse_json
from reducer.files.tensors.layout import bundles_in, by_name
from reducer.files.tensors.pickles import unpickle
from reducer.files.tensors.raw import read_raw
from reducer.files.tensors.safetensors import read_safetensors
from reducer.files.tensors.zips import read_zip
from reducer.files.text import as_text, read_text
from reducer.graph.store import Store, read_chunks

_RAW_SUFFIXES = (".bin", ".raw")
_NEVER_RAW = (
    *(".npy", ".npz", ".pkl", ".pickle", ".pt", ".pth"),
    *(".json", ".safetensors", ".zip", ".onnx"),
)
_PICKLE_START = re.compile(
    rb"\x80[\x02-\x05][]})(c\x95]|\(?[(\]}][dlpq]|cnumpy|ctorch|ccollections"
)
_JSON_SCALAR = re.compile(r'"|(-?[0-9][0-9.eE+-]*|true|false)\s*$')


def read_path(path: Path, origin: str, wanted: Wanted, store: Store) -> list[Bundle]:
    with blaming(origin):
        if path.is_dir():
            return _read_folder(path, origin, wanted, store)
        return _read_file(path, origin, wanted, store)


def read_numbered(folder: Path, origin: str, wanted: Wanted, store: Store) -> Bundle:
    """A test_data_set_N folder: by the tensors' names if those fit, else by number."""
    files = protos.numbered_files(folder, wanted.side)
    items = {
        n: protos.proto_item(file, f"{origin}/{file.name}", store) for n, file in files.items()
    }
    if wanted.are_names([item.hint for item in items.values()]):
        return Bundle(origin, {item.hint: item for item in items.values()})
    names = list(wanted.types)
    if max(items) >= len(names):
        raise Refusal(
            f"it holds {files[max(items)].name}, but the model has {len(names)} {wanted.side}s. "
            "Check that they belong together."
        )
    return Bundle(origin, {names[number]: item for number, item in items.items()})


def _read_file(path: Path, origin: str, wanted: Wanted, store: Store) -> list[Bundle]:
    head, suffix = read_head(path), _suffix(path)
    stem = path.name.removesuffix(".txt").rpartition(".")[0] or path.stem
    hint = stem if stem in wanted else ""
    if head.startswith(npy.MAGIC):
        with path.open("rb") as file:
            return bundles_in(npy.read_npy(file), origin, wanted, hint)
    if is_zip(head):
        return read_zip(path, origin, wanted, hint)
    if is_safetensors(head):
        return [by_name(read_safetensors(path, origin), origin, wanted)]
    named = suffix in (".pkl", ".pickle")
    if OLD_PYTORCH.match(head) or (_PICKLE_START.match(head) and (named or _ends_as_pickle(path))):
        check_size(path.stat().st_size)
        return bundles_in(unpickle(path.read_bytes()), origin, wanted, hint)
    # Any bytes can be data: small int32 values even read as UTF-32 text.
    text = as_text(head) or ""
    is_text = suffix not in _RAW_SUFFIXES and (suffix == ".json" or _is_plainly_text(head, text))
    if text.startswith(("[", "{")) or (is_text and _JSON_SCALAR.match(text)):
        try:
            return bundles_in(parse_json(read_text(path)), origin, wanted, hint)
        except Refusal:
            if is_text:
                raise
    if suffix == ".pb" or protos.tensor_name(path) is not None:
        item = protos.proto_item(path, origin, store)
        return [Bundle(origin, unnamed=[replace(item, hint=item.hint or hint)], loose=True)]
    if is_text:
        raise Refusal(
            "it is text, but not JSON. Write the values as JSON lists, or save them with "
            "numpy.savez. If it does hold raw bytes, name it .bin."
        )
    if suffix in _NEVER_RAW:
        raise Refusal(f"it is damaged, or not a {suffix} file of tensors. {FETCH_AGAIN}")
    return [Bundle(origin, unnamed=[Item(origin, partial(read_raw, path), hint)], loose=True)]


def _read_folder(folder: Path, origin: str, wanted: Wanted, store: Store) -> list[Bundle]:
    # Polygraphy numbers its iterations: 0000000000.json, or 0000000000/name.bin.
    runs = data_sets_in(folder) or [
        entry for entry in entries_of(folder) if re.fullmatch(r"[0-9]{10}(\.json)?", entry.name)
    ]
    if not runs or protos.numbered_files(folder, wanted.side):
        return [_read_run(folder, origin, wanted, store)]
    bundles = []
    for run in runs:
        with blaming(place := f"{origin}/{run.name}"):
            if run.is_dir():
                bundles.append(_read_run(run, place, wanted, store))
            else:
                bundles += _read_file(run, place, wanted, store)
    return bundles


def _read_run(folder: Path, origin: str, wanted: Wanted, store: Store) -> Bundle:
    if protos.numbered_files(folder, wanted.side):
        return read_numbered(folder, origin, wanted, store)
    named = {}
    for entry in entries_of(folder):
        if entry.is_file() and entry.stem in wanted:
            if entry.stem in named:
                raise Refusal(
                    f"it holds several files for {entry.stem!r}. Give the files one by one."
                )
            named[entry.stem] = only_item(
                read_path(entry, f"{origin}/{entry.name}", wanted, store), entry.stem
            )
    if not named:
        raise Refusal(
            f"the folder holds neither {wanted.side}_0.pb nor files named after the model's "
            f"{wanted.side}s. Give the files one by one."
        )
    return Bundle(origin, named)


def only_item(bundles: list[Bundle], name: str) -> Item:
    """The value that a file holds for `name`: its only one, or the one of that name."""
    if len(bundles) == 1:
        items = [*bundles[0].named.values(), *bundles[0].unnamed]
        if name in bundles[0].named or len(items) == 1:
            return bundles[0].named.get(name, items[0])
    raise Refusal(
        f"it holds several values, and not just one for {name!r}. Give the file without a name "
        "before it, or save that tensor alone."
    )


def _suffix(path: Path) -> str:
    """Without the .txt that people append to attach a file on GitHub."""
    return (Path(path.name.lower().removesuffix(".txt")).suffix or path.suffix).lower()


def _is_plainly_text(head: bytes, text: str) -> bool:
    has_bom = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return bool(text) and "\ufffd" not in text and (has_bom or b"\0" not in head)


def _ends_as_pickle(path: Path) -> bool:
    return b"".join(read_chunks(path, path.stat().st_size - 1, 1)) == b"."
