"""A few different sets of the inputs that the user did not give."""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
from onnx import ModelProto

from reducer.files import limits
from reducer.files.elements import (
    Dims,
    DType,
    content_of,
    declared_dims,
    declared_type,
    spell,
    wrappers_of,
)
from reducer.files.refusal import Refusal, amount
from reducer.graph import walk
from reducer.graph.dtypes import is_float, is_string
from reducer.graph.maps import keys_for
from reducer.graph.store import Handle, Store, Value
from reducer.inputs.demands import FEW, Demand, Request, demand_of
from reducer.inputs.facts import Shapes, Wiring
from reducer.inputs.sampling import EXTREME, Style, sample
from reducer.inputs.sizes import Scale, Sizer
from reducer.inputs.uses import uses_of

_SEQUENCE_LENGTH = 3
_STRING_BYTES = 64  # about what Python and protobuf take for each
_GUESSED_DIMS: Dims = ("", "")


@dataclass(frozen=True)
class Plan:
    scale: Scale
    style: Style
    reals: str
    """Its values in a user's words."""


PLANS = (
    Plan(Scale(batch=2, length=8, side=32), "unit", "values between -1 and 1"),
    # The one that most models take.
    Plan(Scale(batch=1, length=16, side=64, step=True), "positive", "positive values up to 1"),
    Plan(Scale(batch=3, length=5, side=32, spread=2), "wide", "values up to about 10 in size"),
    Plan(Scale(batch=4, length=4, side=96), "halves", "whole numbers and halves, with ties"),
    Plan(Scale(batch=2, length=3, side=32), "tiny", "tiny values, around 0.001 in size"),
    Plan(Scale(batch=1, length=7, side=64), "large", "large values, around 100 in size"),
)


@dataclass(frozen=True)
class Generated:
    values: dict[str, Handle]
    description: str
    extreme: bool


class Generator:
    def __init__(
        self, model: ModelProto, store: Store, ranges: Mapping[str, tuple[float, float]], seed: int
    ) -> None:
        self._model, self._store, self._ranges, self._seed = model, store, ranges, seed
        self._declared = {info.name: info.type for info in walk.fed_inputs(model.graph)}
        self._uses_of = cache(lambda name: uses_of(name, self._wiring))

    def sets(
        self,
        names: list[str],
        known: Mapping[str, tuple[int, ...]],
        runs: Callable[[Generated], bool],
    ) -> Iterator[Generated]:
        """Different values for `names`. `known` has the shapes that are set.

        Where sizes are open, `runs` is asked whether the model takes a set.
        """
        dtypes = {name: self._element_type(name) for name in names}
        declared = {
            name: dims
            for name, each in self._declared.items()
            if (dims := declared_dims(content_of(each))) is not None
        }
        declared |= {name: _GUESSED_DIMS for name in names if name not in (*declared, *known)}
        least = {
            name: [dim if isinstance(dim, int) else 1 for dim in dims]
            for name, dims in declared.items()
        }
        self._check_size(dtypes, {**least, **known})
        sizer = Sizer(self._wiring, declared, known)
        open_sized = [n for n in names if n not in known and str in map(type, declared[n])]
        made: list[tuple[int, Shapes, Generated]] = []

        def generate(number: int, shapes: Shapes) -> Generated:
            if not made or made[0][:2] != (number, shapes):
                self._check_size(dtypes, shapes.inputs)
                length = sizer.full_length(shapes)
                made[:] = [(number, shapes, self._set(names, number, shapes, length, open_sized))]
            return made[0][2]

        def accepts(number: int, shapes: Shapes) -> bool:
            return runs(generate(number, shapes))

        earlier: list[dict[str, Handle]] = []
        for number, plan in enumerate(PLANS):
            if plan.style in EXTREME and not (made and self._scalable(names, made[0][1])):
                continue
            try:
                found = generate(number, sizer.choose(plan.scale, partial(accepts, number)))
            except Refusal:
                if not number:
                    raise
                continue
            if found.values not in earlier:
                earlier.append(found.values)
                yield found

    def _set(
        self, names: list[str], number: int, shapes: Shapes, length: int | None, varying: list[str]
    ) -> Generated:
        plan, scalable = PLANS[number], self._scalable(names, shapes)
        values, extreme = {}, plan.style in EXTREME
        for name in names:
            style = "positive" if extreme and name not in scalable else plan.style
            values[name] = self._store.put_value(self._value(name, number, style, shapes, length))
        free = [self._demand(name, plan.style, shapes, length) for name in scalable]
        if any(math.isinf(each.low) or plan.style in (*EXTREME, "halves") for each in free):
            description = plan.reals
        else:
            description = "random values" if number == 0 else "other random values"
        if varying:
            description += f", in shape [{','.join(map(str, shapes.inputs[varying[0]]))}]"
        return Generated(values, description, extreme)

    def _scalable(self, names: list[str], shapes: Shapes) -> list[str]:
        """The inputs of reals that may be of any size. A few beside many are a model's settings."""
        counts = {name: math.prod(map(int, dims)) for name, dims in shapes.inputs.items()}
        found = []
        for name in names:
            is_setting = counts[name] <= FEW < max(counts.values())
            dtype = self._element_type(name)
            if is_float(dtype) and dtype.itemsize > 1 and not is_setting:
                demand = self._demand(name, "unit", shapes, None)
                if demand.role == "data" and demand.values is None and demand.high == math.inf:
                    found.append(name)
        return found

    def _demand(self, name: str, style: Style, shapes: Shapes, full_length: int | None) -> Demand:
        if name in self._ranges:
            return Demand(*self._ranges[name])
        count, real = math.prod(map(int, shapes.inputs[name])), is_float(self._element_type(name))
        request = Request(name, count, real, full_length, style == "wide", style == "tiny")
        return demand_of(request, self._uses_of(name), shapes)

    @cached_property
    def _wiring(self) -> Wiring:
        return Wiring(self._model)

    def _element_type(self, name: str) -> DType:
        dtype = declared_type(content_of(self._declared[name]))
        if dtype is None:
            raise Refusal(
                f"input {name!r} is not declared as a tensor of some element type, so it cannot "
                "be generated. Give a tensor with --inputs; sparse inputs are unsupported."
            )
        return dtype

    def _check_size(
        self, dtypes: Mapping[str, DType], shapes: Mapping[str, Dims | list[int]]
    ) -> None:
        sizes = {}
        for name, dtype in dtypes.items():
            copies = _SEQUENCE_LENGTH ** wrappers_of(self._declared[name]).count("sequence_type")
            each = _STRING_BYTES if is_string(dtype) else dtype.itemsize
            sizes[name] = copies * each * math.prod(int(size) or 1 for size in shapes[name])
            if len(shapes[name]) > limits.RANK:
                raise Refusal(
                    f"input {name!r} has more than {limits.RANK} axes, which is the limit. "
                    "Export it with fewer."
                )
        if sum(sizes.values()) > limits.GENERATED_BYTES:
            name = max(sizes, key=sizes.__getitem__)
            raise Refusal(
                f"generated inputs would take {amount(sum(sizes.values()))}, most of all {name!r} "
                f"as {spell(dtypes[name], shapes[name])}, and the limit is "
                f"{amount(limits.GENERATED_BYTES)}. Choose smaller sizes with --shape, or "
                "give --inputs."
            )

    def _value(
        self, name: str, number: int, style: Style, shapes: Shapes, full_length: int | None
    ) -> Value:
        dtype, shape = self._element_type(name), tuple(map(int, shapes.inputs[name]))
        demand = self._demand(name, style, shapes, full_length)
        # A stream per input, so that giving one input leaves the others as they were.
        stream = [abs(self._seed), self._seed < 0, zlib.crc32(name.encode())]
        rng = np.random.default_rng([*stream, number])
        if (
            dtype.kind == "b"
            and math.prod(shape) == 1
            and demand.low < 1 <= demand.high
            and demand.low <= 0
        ):
            # A flag takes turns, so that both branches of an If are seen.
            flag = (np.random.default_rng(stream).integers(2) + number) % 2
            demand = Demand(int(flag), int(flag))

        def wrapped(wrappers: list[str]) -> Value:
            if not wrappers:
                return sample(rng, dtype, shape, demand, style)
            if wrappers[0] == "map_type":
                keys = keys_for(self._model, name)
                return [keys, sample(rng, dtype, keys.shape, demand, style)]
            if wrappers[0] == "sequence_type":
                return [wrapped(wrappers[1:]) for _ in range(_SEQUENCE_LENGTH)]
            tested = any(use.node.op_type == "OptionalHasElement" for use in self._uses_of(name))
            return None if tested and style == "wide" else wrapped(wrappers[1:])

        return wrapped(wrappers_of(self._declared[name]))
