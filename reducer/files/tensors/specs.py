"""What `--inputs` and `--expected` may say: a path, `name=path`, or IREE's spelling."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeAlias

from numpy.typing import ArrayLike

from reducer.files.foreign import read_head
from reducer.files.refusal import Refusal, blaming, listing
from reducer.files.tensors import npy, raw
from reducer.files.tensors.formats import only_item, read_path
from reducer.files.tensors.found import Bundle, Item, Wanted, ready
from reducer.graph.store import Store

Spec: TypeAlias = str | os.PathLike[str] | Mapping[str, ArrayLike]


def read_spec(spec: Spec, wanted: Wanted, store: Store, beside: Path) -> list[Bundle]:
    """Relative paths are looked for in the current folder, then in `beside`."""
    if isinstance(spec, Mapping):
        origin = f"the given {wanted.side}s"
        return [Bundle(origin, {name: ready(origin, value) for name, value in spec.items()})]
    text = os.fspath(spec)
    with blaming(text or "''"):
        if not isinstance(spec, str) or os.path.exists(_located(text, beside)):
            return read_path(_located(text, beside), text, wanted, store)
        # A name may hold a "=" itself, and so may a path.
        cuts = [at for at, char in enumerate(text) if char == "="]
        name = next((text[:at] for at in reversed(cuts) if text[:at] in wanted), None)
        if name is not None:
            alone = replace(wanted, types={name: wanted.type_of(name)}, optional={})
            bundles = _read_value(text[len(name) + 1 :], alone, store, beside)
            return [Bundle(text, {name: only_item(bundles, name)})]
        if cuts and not raw.parse_iree(text):
            raise Refusal(
                f"there is no such file, and the model has no {wanted.side} {text[: cuts[0]]!r}, "
                f"only {listing(wanted.types)}. Write name=file, or 2x3xf32=@file."
            )
        return _read_value(text, wanted, store, beside)


def _read_value(text: str, wanted: Wanted, store: Store, beside: Path) -> list[Bundle]:
    spelled = raw.parse_iree(text)
    if spelled is None:
        path = _located(text.removeprefix("@"), beside)
        return read_path(path, text.removeprefix("@"), wanted, store)
    item = Item(text, partial(raw.spelled_values, spelled))
    if spelled.content.startswith("@"):
        path = _located(spelled.content[1:], beside)
        if read_head(path).startswith(npy.MAGIC):
            return read_path(path, text, wanted, store)
        item = replace(item, load=partial(raw.read_spelled, path, spelled))
    return [Bundle(text, unnamed=[item], loose=True)]


def _located(text: str, beside: Path) -> Path:
    if not text or "\0" in text:
        raise Refusal("this is no path. Give a file.")
    path = Path(os.path.expanduser(text))  # no shell expands the ~ of name=~/file
    return beside / path if not os.path.exists(path) and os.path.exists(beside / path) else path
