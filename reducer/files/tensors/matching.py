"""Decides which value is which input, and which values form one set."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from reducer.errors import InputError
from reducer.files.elements import spell_declared
from reducer.files.refusal import Refusal, blaming, listing
from reducer.files.tensors.conversion import Conversion
from reducer.files.tensors.found import Bundle, Item, Wanted
from reducer.graph.store import Value


@dataclass(frozen=True)
class Matched:
    """One set of values, each under a name that is wanted."""

    origins: tuple[str, ...]
    items: dict[str, Item]
    strays: dict[str, str] = field(default_factory=dict)
    """Names that the model does not have at all, and where each was found."""

    @property
    def origin(self) -> str:
        return ", ".join(dict.fromkeys(self.origins))

    def joined(self, other: "Matched") -> "Matched":
        return Matched(
            self.origins + other.origins, self.items | other.items, self.strays | other.strays
        )


def match(specs: Iterable[list[Bundle]], wanted: Wanted) -> list[Matched]:
    """Each spec's bundles add to the sets before them, until they give some name again."""
    specs = list(specs)
    loose = [found[0].unnamed[0] for found in specs if len(found) == 1 and found[0].loose]
    hinted = wanted.are_names({item.hint for item in loose})
    done: list[Matched] = []
    growing: list[Matched] = []
    for bundles in specs:
        if len(bundles) == 1 and bundles[0].loose and not hinted:
            continue
        new = [_matched(bundle, wanted) for bundle in bundles]
        if _complement(growing, new):
            growing = [old.joined(each) for old in growing for each in new]
        else:
            done, growing = done + growing, new
    if loose and not hinted:
        given = {name for each in growing for name in each.items}
        missing = [name for name in wanted.types if name not in given]
        new = _place(loose, missing or list(wanted.types), wanted)
        if _complement(growing, new):
            growing = [old.joined(each) for old in growing for each in new]
        else:
            growing += new
    for each in done + growing:
        _refuse_slips(each, wanted)
    return done + growing


def load(name: str, item: Item, wanted: Wanted) -> tuple[Value, list[str]]:
    """The value as the model declares it, and what was changed to that end."""
    conversion, declared = Conversion(check_shape=wanted.side == "input"), wanted.type_of(name)
    with blaming(f"{item.origin}: {wanted.side} {name!r}"):
        return conversion.value(item.load(declared), declared), conversion.changes


def _complement(old: list[Matched], new: list[Matched]) -> bool:
    names = {name for each in old for name in each.items}
    overlap = any(name in names for each in new for name in each.items)
    return bool(old) and not overlap and 1 in (len(old), len(new))


def _matched(bundle: Bundle, wanted: Wanted) -> Matched:
    if not bundle.unnamed:
        items = {name: item for name, item in bundle.named.items() if name in wanted}
        others = [name for name in bundle.named if name not in items]
        if others and not items and wanted.types:
            raise _unknown(bundle.origin, others, list(wanted.types), wanted)
        strays = {name: bundle.origin for name in others if not wanted.is_tensor(name)}
        return Matched((bundle.origin,), items, strays)
    if wanted.are_names([item.hint for item in bundle.unnamed]):
        return Matched((bundle.origin,), {item.hint: item for item in bundle.unnamed})
    if len(bundle.unnamed) > len(wanted.types):
        raise _miscounted(bundle.unnamed, list(wanted.types), wanted)
    return replace(_place(bundle.unnamed, list(wanted.types), wanted)[0], origins=(bundle.origin,))


def _place(items: list[Item], names: list[str], wanted: Wanted) -> list[Matched]:
    """Unnamed values in graph order, if they go round; if fewer, each where alone it fits."""
    if names and len(items) % len(names) == 0:
        rounds = [items[at : at + len(names)] for at in range(0, len(items), len(names))]
        placed = [dict(zip(names, each, strict=True)) for each in rounds]
    elif len(items) > len(names):
        raise _miscounted(items, names, wanted)
    else:
        placed = [{_only_fit(item, names, wanted): item for item in items}]
        if len(placed[0]) < len(items):
            raise _miscounted(items, names, wanted)
    return [Matched(tuple(item.origin for item in each.values()), each) for each in placed]


def _only_fit(item: Item, names: list[str], wanted: Wanted) -> str:
    if item.hint in names:
        return item.hint
    fitting, objections = [], []
    for name in names:
        declared = wanted.type_of(name)
        with blaming(item.origin):
            try:
                Conversion().value(item.load(declared), declared)
                fitting.append(name)
            except Refusal as refusal:
                objections.append(f"As {name!r}: {refusal}")
    if len(fitting) == 1:
        return fitting[0]
    cause = (
        f"could be any of {listing(fitting)}."
        if fitting
        else f"fits no {wanted.side}. {objections[0]}"
    )
    raise InputError(
        f"{item.origin}: its tensor has no name, and {cause} Say which is meant, as in name=file."
    )


def _refuse_slips(matched: Matched, wanted: Wanted) -> None:
    """An unknown name beside a missing one is most likely that one, misspelt."""
    missing = [name for name in wanted.types if name not in matched.items]
    if matched.strays and missing:
        raise _unknown(next(iter(matched.strays.values())), list(matched.strays), missing, wanted)


def _unknown(origin: str, found: list[str], missing: list[str], wanted: Wanted) -> InputError:
    return InputError(
        f"{origin}: it holds {listing(found)}, where the model has the {wanted.side}s "
        f"{_described(missing, wanted)}. Rename them, or give each as name=file."
    )


def _miscounted(items: list[Item], names: list[str], wanted: Wanted) -> InputError:
    origins = ", ".join(dict.fromkeys(item.origin for item in items))
    return InputError(
        f"{origins}: found {len(items)} unnamed tensors for {len(names)} {wanted.side}s: "
        f"{_described(names, wanted)}. Give one for each, in that order, or each as name=file."
    )


def _described(names: list[str], wanted: Wanted) -> str:
    shown = [f"{name!r} ({spell_declared(wanted.type_of(name))})" for name in names[:8]]
    return ", ".join(shown) + (" and more" if len(names) > len(shown) else "") or "none"
