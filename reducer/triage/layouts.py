"""Which of the files beside a model are its inputs. docs/reference/triage.md lists the layouts."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from reducer.files.models.locate import MODEL_SUFFIXES, natural_order

_SUFFIXES = tuple(suffix for group in MODEL_SUFFIXES for suffix in group)
_ALWAYS_TENSORS = (".npz", ".pkl", ".safetensors", ".npy")
# Under the model's bare name, these others are more often its metadata, weights or source.
_TENSORS = (*_ALWAYS_TENSORS, ".pickle", ".json", ".pb", ".bin", "")
_WORDS = ("inputs", "input", "oracle")
_NUMBERED_INPUT = re.compile(r"input_?[0-9]+\.(pb|npy|bin)")
_DATA_SET = re.compile(r"test_data_set_.*")


def model_stem(name: str) -> str | None:
    """The name without its suffix; None if it is no model's."""
    suffix = next((each for each in _SUFFIXES if name.lower().endswith(each)), None)
    return name[: -len(suffix)] if suffix else None


@dataclass(frozen=True)
class Layout:
    inputs: tuple[str, ...] = ()
    """What `--inputs` would name."""
    data_sets: tuple[str, ...] = ()
    """Folders that are read without being named."""
    shared: bool = False
    """They lie among several models, and may be another's."""


def layouts_in(names: Collection[str], models: Collection[str]) -> Iterator[tuple[str, Layout]]:
    """For each of a folder's `models`. `names` are all the folder's entries."""
    own = {model: next((n for n in _own_names(model) if n in names), None) for model in models}
    common = _common_layout(set(names) - set(own.values()), shared=len(models) > 1)
    for model, name in own.items():
        yield model, Layout((name,)) if name else common


def role_of(file: str, model: str) -> str:
    """A file's path without its model's name or number, so that a renamed copy is the same work."""
    stem, (top, slash, below) = model_stem(model) or "", file.partition("/")
    if top in _own_names(model) and not top.startswith(stem):
        return f"*{Path(top).suffix}{slash}{below}"
    return "" if file == model else file.removeprefix(stem)


def _own_names(model: str) -> Iterator[str]:
    stem = model_stem(model)
    assert stem is not None
    yield from (base + suffix for base in (stem, model) for suffix in _ALWAYS_TENSORS)
    bases = [f"{stem}{joint}{word}" for word in _WORDS for joint in "-_."]
    bases += [f"{word}{joint}{stem}" for word in _WORDS for joint in "-_"]
    if numbered := re.fullmatch(r".*?([-_.]?[0-9]+)", stem, re.DOTALL):
        # input_3.pb is a model's fourth input far more often than all of model_3's.
        for suffix in (".npz", ".pkl", ".safetensors", ".json"):
            yield from (word + numbered[1] + suffix for word in _WORDS)
    yield from (base + suffix for base in bases for suffix in _TENSORS)


def _common_layout(names: set[str], *, shared: bool) -> Layout:
    def matching(pattern: re.Pattern[str]) -> tuple[str, ...]:
        found = filter(pattern.fullmatch, names)
        return tuple(sorted(found, key=lambda name: natural_order(Path(name))))

    if data_sets := matching(_DATA_SET):
        return Layout(data_sets=data_sets, shared=shared)
    for name in (word + suffix for word in _WORDS for suffix in _TENSORS):
        if name in names:
            return Layout((name,), shared=shared)
    numbered = matching(_NUMBERED_INPUT)
    return Layout(numbered, shared=shared and bool(numbered))
