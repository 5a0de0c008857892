"""A few different draws of the inputs that the user did not give."""

import math
import zlib
from collections.abc import Iterator, Mapping
from functools import cached_property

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
from reducer.files.generate.demands import Demand, Request, demand_of
from reducer.files.generate.facts import Shapes, Wiring
from reducer.files.generate.sampling import Style, sample
from reducer.files.generate.sizes import Scale, Sizer
from reducer.files.generate.uses import Use, uses_of
from reducer.files.refusal import Refusal, amount
from reducer.graph import walk
from reducer.graph.dtypes import is_float, is_string
from reducer.graph.maps import keys_for
from reducer.graph.store import Value
from reducer.immutable import immutable

_SEQUENCE_LENGTH = 3
_STRING_BYTES = 64  # about what Python and protobuf take for each
_GUESSED_DIMS: Dims = ("", "")


@immutable
class Plan:
    scale: Scale
    style: Style


PLANS = (
    Plan(Scale(batch=2, length=8, side=32), "unit"),
    Plan(Scale(batch=1, length=16, side=64, step=True), "positive"),  # the one most models take
    Plan(Scale(batch=3, length=5, side=32, spread=2), "wide"),
    Plan(Scale(batch=4, length=4, side=96), "normal"),
)


class Generator:
    def __init__(
        self, model: ModelProto, ranges: Mapping[str, tuple[float, float]], seed: int
    ) -> None:
        self._model, self._ranges, self._seed = model, ranges, seed
        self._declared = {info.name: info.type for info in walk.fed_inputs(model.graph)}
        self._uses: dict[str, list[Use]] = {}

    def draws(
        self, names: list[str], known: Mapping[str, tuple[int, ...]]
    ) -> Iterator[Iterator[tuple[str, Value]]]:
        """For each plan, values for `names`, one at a time. `known` has the shapes that are set."""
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
        for number, plan in enumerate(PLANS):
            shapes = sizer.choose(plan.scale)
            try:
                self._check_size(dtypes, shapes.inputs)
            except Refusal:
                if not number:
                    raise
                continue
            full_length = sizer.full_length(shapes)
            yield ((name, self._value(name, number, shapes, full_length)) for name in names)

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

    def _value(self, name: str, number: int, shapes: Shapes, full_length: int | None) -> Value:
        style, dtype = PLANS[number].style, self._element_type(name)
        shape = tuple(map(int, shapes.inputs[name]))
        if name not in self._uses:
            self._uses[name] = uses_of(name, self._wiring)
        uses = self._uses[name]
        if name in self._ranges:
            demand = Demand(*self._ranges[name])
        else:
            request = Request(name, math.prod(shape), is_float(dtype), full_length, style == "wide")
            demand = demand_of(request, uses, shapes)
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
            tested = any(use.node.op_type == "OptionalHasElement" for use in uses)
            return None if tested and style == "wide" else wrapped(wrappers[1:])

        return wrapped(wrappers_of(self._declared[name]))
