"""The values that a model is fed and is expected to give: the user's, or else generated ones."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import zip_longest
from pathlib import Path

from onnx import ModelProto, TensorProto, ValueInfoProto

from reducer.errors import InputError
from reducer.files.elements import content_of, declared_dims, numpy_type, spell
from reducer.files.refusal import blaming, listing
from reducer.files.source import Source
from reducer.files.tensors import protos
from reducer.files.tensors.formats import read_numbered
from reducer.files.tensors.found import Bundle, Wanted
from reducer.files.tensors.matching import Matched, load, match
from reducer.files.tensors.specs import Spec, read_spec
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.store import Handle, Store, tensors_in
from reducer.inputs.generator import Generated, Generator
from reducer.inputs.steering import check_ranges, with_shapes

_NAMED_IN_NOTE = 12


@dataclass(frozen=True)
class Example:
    """The user's model with one set of inputs."""

    case: Case
    """The user's values for initializers that are also inputs have replaced the defaults."""
    origin: str
    generated: bool = False
    """Whether any of the values was generated."""
    notes: tuple[str, ...] = ()
    position: int = 0
    """Which of the user's sets this is or completes, for `read_expected`."""
    description: str = ""
    """What was generated, such as "values between -1 and 1, in shape [2,8]"."""
    extreme: bool = False
    """The values are tiny or large on purpose, so the model may never meet their like."""
    only_outputs: tuple[str, ...] = ()
    """If there are any, the others are not judged."""


def input_sets(
    source: Source,
    store: Store,
    *,
    inputs: Sequence[Spec],
    shapes: Mapping[str, Sequence[int]],
    ranges: Mapping[str, tuple[float, float]],
    seed: int,
    runs: Callable[[Example], bool] = lambda inputs: True,
) -> Iterator[Example]:
    """The complete sets that the user gave, then a few completions of each incomplete one.

    Without `inputs`, the data sets beside the model are taken, unless `shapes` or `ranges` ask for
    generated values. All files are read and checked before the first set is yielded. Open sizes are
    varied until `runs` says that the model takes them; a set that it accepts is yielded next.
    """
    graph, unfed = source.model.graph, Case(source.model, {}, store)
    declared = {info.name: info.type for info in walk.fed_inputs(graph)}
    check_ranges(declared, ranges)
    initialized = {info.name: info.type for info in graph.input if info.name not in declared}
    wanted = Wanted("input", with_shapes(declared, shapes), initialized, _has_tensor(source.model))
    if inputs:
        found = [read_spec(spec, wanted, store, source.path.parent) for spec in inputs]
        given = _load_sets(found, wanted, unfed, ranges)
    else:
        given = _sets_beside(source, wanted, unfed, steered=bool(shapes or ranges))
    yield from (each for each in given if len(each.case.inputs) == len(declared))

    generator = Generator(source.model, store, ranges, seed)
    incomplete = (each for each in given if len(each.case.inputs) < len(declared))
    draws = [_complete(each, source.model, shapes, generator, seed, runs) for each in incomplete]
    with blaming(source.path):
        for round_of_draws in zip_longest(*draws):
            yield from filter(None, round_of_draws)


def read_data_set(
    folder: Path, infos: Sequence[ValueInfoProto], prefix: str, store: Store
) -> dict[str, Handle]:
    """`folder/<prefix>_N.pb` for the Nth of `infos`, exactly as saved. All must be there."""
    values = {}
    for number, info in enumerate(infos):
        path = folder / f"{prefix}_{number}.pb"
        with blaming(path):
            values[info.name] = store.put_value(protos.read_value(path, store, info.type))
    return values


def _has_tensor(model: ModelProto) -> Callable[[str], bool]:
    names = cache(lambda: walk.tensor_names(model))  # seldom needed, and a walk of the whole model
    return lambda name: name in names()


def _sets_beside(source: Source, wanted: Wanted, unfed: Case, steered: bool) -> list[Example]:
    """The model's data sets, or else one empty set for the generator to complete."""
    bundles, notes = [], []
    try:
        for folder in source.data_sets:
            with blaming(folder):
                if not protos.numbered_files(folder, "input"):
                    continue
                if steered:
                    notes.append(f"{folder.name} is not used, since --shape or --range is given.")
                else:
                    bundles.append(read_numbered(folder, folder.name, wanted, unfed.store))
        if bundles:
            return _load_sets([bundles], wanted, unfed, {})
    except InputError as error:
        if source.result or not any(m != source.path for m in source.path.parent.glob("*.onnx")):
            raise
        notes.append(f"The data sets beside the model seem to be another model's: {error}")
    return [Example(unfed, "the model, which needs no inputs", notes=tuple(notes))]


def _load_sets(
    found: list[list[Bundle]], wanted: Wanted, unfed: Case, ranges: Mapping[str, object]
) -> list[Example]:
    matched = match(found, wanted)
    return [_load(each, wanted, unfed, at, ranges) for at, each in enumerate(matched)]


def _load(
    matched: Matched, wanted: Wanted, unfed: Case, position: int, ranges: Mapping[str, object]
) -> Example:
    handles, notes = {}, []
    for name, item in matched.items.items():
        value, changes = load(name, item, wanted)
        handles[name] = unfed.store.put_value(value)
        if changes:
            notes.append(f"Input {name!r} of {item.origin} was {' and '.join(changes)}.")
        if name in ranges:
            notes.append(f"--range has no effect on {name!r}, which {item.origin} gives.")
    if matched.strays:
        notes.append(f"Ignored {listing(matched.strays)} of {matched.origin}: not in the model.")
    values = {name: handles.pop(name) for name in wanted.types if name in handles}
    model = unfed.copy_model() if handles else unfed.model
    for default in model.graph.initializer if handles else ():
        name = default.name
        for override in tensors_in(handles.get(name)):
            default.CopyFrom(override)
            default.name = name
    return Example(Case(model, values, unfed.store), matched.origin, False, tuple(notes), position)


def _complete(
    given: Example,
    model: ModelProto,
    shapes: Mapping[str, Sequence[int]],
    generator: Generator,
    seed: int,
    runs: Callable[[Example], bool],
) -> Iterator[Example]:
    declared = {info.name: info.type for info in walk.fed_inputs(model.graph)}
    fed = given.case.inputs
    known = {name: tuple(map(int, shape)) for name, shape in shapes.items()}
    known |= {name: tuple(h.dims) for name, h in fed.items() if isinstance(h, TensorProto)}
    missing = [name for name in declared if name not in fed]
    guessed = [
        f"The model declares no shape for {name!r}, so one was guessed; set it with --shape."
        for name in missing
        if name not in known and declared_dims(content_of(declared[name])) is None
    ]

    def completed(made: Generated) -> Example:
        origin = f"generated from seed {seed} ({made.description})"
        is_mixed = fed or given.case.model is not model
        return replace(
            given,
            case=given.case.with_model(given.case.model, made.values),
            origin=f"{given.origin}, the rest {origin}" if is_mixed else origin,
            notes=(*given.notes, _describe(made.values), *guessed),
            generated=True,
            description=made.description,
            extreme=made.extreme,
        )

    return map(completed, generator.sets(missing, known, lambda made: runs(completed(made))))


def _describe(made: Mapping[str, Handle]) -> str:
    parts = []
    for name, handle in list(made.items())[:_NAMED_IN_NOTE]:
        tensor = next(tensors_in(handle), None)
        shown = "empty" if tensor is None else spell(numpy_type(tensor.data_type), tensor.dims)
        parts.append(f"{name!r} ({'a sequence of ' if isinstance(handle, tuple) else ''}{shown})")
    more = f" and {len(made) - len(parts)} more" if len(made) > len(parts) else ""
    return f"Generated {', '.join(parts)}{more}."
