"""Makes the numbers in inputs and weights plain enough to check with a pencil."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from reducer.graph import walk
from reducer.graph.case import Case, intricacy_of
from reducer.graph.dtypes import is_float
from reducer.graph.roles import Roles
from reducer.graph.simple_values import (
    Form,
    ones,
    ranks,
    signs,
    small_integers,
    two_decimals,
    zeros,
)
from reducer.graph.sources import Source, sources_of, with_arrays
from reducer.graph.store import Array
from reducer.search.passes.vetting import is_small, settle
from reducer.search.proposal import Edit, Scene, each_of

FEW_ELEMENTS = 4
"""A tensor with no more non-zero elements than this is simplified one element at a time."""
HUGE_ELEMENTS = 1 << 22
"""A larger tensor is only ever replaced by zeros or ones, which takes no reading."""

_SHAPED_BY_VALUES = frozenset(
    {"Compress", "If", "Loop", "MelWeightMatrix", "NonMaxSuppression", "NonZero", "Unique"}
    | {"ImageDecoder", "StringNormalizer", "StringSplit"}
)
_WORDS: dict[Form, str] = {
    zeros: "zeros",
    ones: "ones",
    signs: "signs",
    small_integers: "small integers",
    ranks: "ranks",
    two_decimals: "two decimals",
}


@each_of
def simplify_values(scene: Scene) -> Iterator[Edit]:
    roles = Roles(scene.case.model)
    fixed = roles.structural | roles.distinct
    free = [each for each in sources_of(scene.case) if each.size and each.name not in fixed]
    # Scalar constants are the exponents, epsilons and scales by which a pattern is recognised.
    free = [each for each in free if not _is_plain_scalar(each, scene.case)]
    data = [each for each in free if each.name not in roles.indices]
    bulk = [each for each in data if each.fed or each.size > 1]

    def edit(what: str, sources: Sequence[Source], form: Form, words: str = "") -> Edit:
        summary = f"set {what} to {words or _WORDS[form]}"
        return Edit(summary, partial(_simplified, scene, sources, form))

    form: Form
    for form in (ones, small_integers, ranks):
        yield edit("all values", data, form)
        if len(bulk) < len(data):
            yield edit("all values but scalar constants", bulk, form)
    if not is_small(scene):
        yield edit("all values", data, two_decimals)
        return
    for source in free:
        forms = _fitting(_WORDS, source, roles)
        for form in forms:
            yield edit(source.name, [source], form)
            if form is zeros and 1 < source.size <= HUGE_ELEMENTS:
                for at in _extremes(scene.case.store.get(source.tensor)):
                    words = f"zeros but for the sign of element {at}"
                    yield edit(source.name, [source], partial(_alone, at), words)
    for source in free:
        if 1 < source.size <= HUGE_ELEMENTS:
            forms = _fitting((zeros, ones, small_integers), source, roles)
            for what, form, words in _parts(scene.case.store.get(source.tensor), forms):
                yield edit(f"{what} of {source.name}", [source], form, words)


def _is_plain_scalar(source: Source, case: Case) -> bool:
    """An exponent of 4 is as easy to check as one of 0, and says more about the original."""
    if source.fed or source.size > 1:
        return False
    value = case.store.get(source.tensor)
    return is_float(value.dtype) and bool(value == small_integers(value))


def _fitting(forms: Iterable[Form], source: Source, roles: Roles) -> list[Form]:
    if source.name in roles.indices:  # these two move no index away from zero, so none out of range
        return [form for form in forms if form in (zeros, signs)]
    return [form for form in forms if form is not zeros or source.name not in roles.scales]


def _parts(array: Array, forms: Sequence[Form]) -> Iterator[tuple[str, Form, str]]:
    """Forms that change half of the elements that are not yet zero, or just one of them."""
    left = np.flatnonzero(array != zeros(array))
    if len(left) > FEW_ELEMENTS:
        for which, half in zip(("first", "second"), np.array_split(left, 2), strict=True):
            if zeros in forms:
                yield f"the {which} half", partial(_only_at, half, zeros), _WORDS[zeros]
        # Bisects towards the few elements that must stay as they are.
        rough = np.flatnonzero(array != small_integers(array))
        for which, half in zip(("first", "second"), np.array_split(rough, 2), strict=True):
            if len(half) and small_integers in forms:
                form = partial(_only_at, half, small_integers)
                yield f"the {which} half", form, _WORDS[small_integers]
    else:
        for at in left:
            for each in forms:
                yield f"element {at}", partial(_only_at, np.array([at]), each), _WORDS[each]


def _extremes(array: Array) -> list[int]:
    """Where one element is enough, finding it at once saves a step for each of the others."""
    if array.dtype.kind not in "fiu" or np.count_nonzero(array) < 2:
        return []
    left = np.flatnonzero(array)
    values = array.flat[left]
    return [int(left[values.argmax()]), int(left[::-1][values[::-1].argmin()])]


def _alone(position: int, array: Array) -> Array:
    changed = zeros(array)
    changed.flat[[position]] = signs(array.flat[[position]])
    return changed


def _only_at(positions: Array, form: Form, array: Array) -> Array:
    changed = array.copy()
    changed.flat[positions] = form(array.flat[positions])
    return changed


def _simplified(scene: Scene, sources: Sequence[Source], form: Form) -> Case | None:
    """The case with `form` applied to each of the sources that it makes simpler."""
    arrays = {}
    for source in sources:
        old = scene.case.store.get(source.tensor)
        if source.size > HUGE_ELEMENTS:
            if form in (zeros, ones):
                arrays[source.index] = form(old)
        elif intricacy_of(new := form(old)) < intricacy_of(old):
            arrays[source.index] = new
    if not arrays:
        return None
    draft = with_arrays(scene.case, arrays)
    if any(node.op_type in _SHAPED_BY_VALUES for node in walk.all_nodes(draft.model)):
        return settle(scene, draft)
    return draft
