"""Measures with how many bits a backend really computes, whatever its options promise."""

from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass

import ml_dtypes
import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from reducer.graph.case import Case
from reducer.graph.element_types import FLOATS, types_present
from reducer.graph.recording import Recording
from reducer.graph.store import Array, Store, element_type
from reducer.oracle.cache import Cache
from reducer.oracle.sides import Sides
from reducer.workers.backend import Backend
from reducer.workers.runner import Outputs
from reducer.workers.workers import RunCase

FLOAT32_BITS = 23
FEWEST_BITS = 7  # bfloat16's. A backend that seems to have fewer has a fault, which must show
_TERMS, _COLUMNS = 64, 32  # libraries keep their fast kernels for matrices of some size
_LARGE = 1024.0  # so that its last bit in float32 is still a normal number in float16


@dataclass(frozen=True)
class Bits:
    """How many bits behind the leading one a backend keeps, in one float type."""

    factors: int
    """Of what a matrix product or a convolution multiplies."""
    sums: int
    """While it adds up."""
    results: int

    @property
    def stored(self) -> int:
        """No hardware multiplies in bfloat16 without keeping other tensors in it too."""
        return min(self.results, self.factors) if self.factors < 10 else self.results

    @classmethod
    def usual(cls, code: int) -> "Bits":
        """Kernels add 16-bit floats up in float32."""
        own = int(ml_dtypes.finfo(helper.tensor_dtype_to_np_dtype(code)).nmant)
        return cls(own, max(own, FLOAT32_BITS), own)


@dataclass(frozen=True)
class Precision:
    """Each probe is run when it is first needed, and once."""

    run: RunCase
    sides: Sides
    cache: Cache

    def of_backend(self, recording: Recording) -> dict[int, Bits]:
        """For each float type of the case in which it keeps fewer bits than is usual."""
        return self._lower(recording, self.sides.backend)

    def is_usual(self, case: Case) -> bool:
        """Whether the backend keeps all bits of each float type that the case could compute in."""
        codes = {TensorProto.FLOAT, *types_present(case.model)}.intersection(FLOATS)
        return all(self._bits(self.sides.backend, c, case.store) == Bits.usual(c) for c in codes)

    def of_both_sides(self, recording: Recording) -> dict[int, Bits]:
        sides = self.sides
        if sides.reference is None or sides.reference == sides.recorder:
            return self.of_backend(recording)
        return self._lower(recording, sides.backend, sides.reference)

    def narrows_int64(self, store: Store) -> bool:
        x = np.array([2**20 + 1, 3], np.int64)
        model = _model([helper.make_node("Mul", ["x", "x"], ["y"])], {"x": x}, {"y": x.shape}, [])
        case = Case(model, {"x": store.put(x)}, store)
        outcome = self.run(self.sides.backend.alone, case)
        got = outcome.runs[0]["y"] if isinstance(outcome, Outputs) and outcome.runs else None
        wrapped, saturated = [int((x * x).astype(np.int32)[0]), 9], [2**31 - 1, 9]
        return isinstance(got, np.ndarray) and got.tolist() in (wrapped, saturated, [-(2**31), 9])

    def saturates_int8(self, store: Store) -> bool:
        """Whether a pair of the largest products comes out as the largest 16-bit number."""
        x, w = np.full((4, _TERMS), 255, np.float32), np.full((_TERMS, _COLUMNS), 127, np.int8)
        held = {"w": w, "one": np.float32(1), "zero": np.uint8(0), "signed_zero": np.int8(0)}
        nodes = [
            helper.make_node("QuantizeLinear", ["x", "one", "zero"], ["q"]),
            helper.make_node("DequantizeLinear", ["q", "one", "zero"], ["a"]),
            helper.make_node("DequantizeLinear", ["w", "one", "signed_zero"], ["b"]),
            helper.make_node("MatMul", ["a", "b"], ["y"]),
        ]
        weights = [numpy_helper.from_array(np.asarray(each), name) for name, each in held.items()]
        model = _model(nodes, {"x": x}, {"y": (len(x), _COLUMNS)}, weights)
        outcome = self.run(self.sides.backend.alone, Case(model, {"x": store.put(x)}, store))
        got = outcome.runs[0]["y"] if isinstance(outcome, Outputs) and outcome.runs else None
        return isinstance(got, np.ndarray) and bool((got == (2**15 - 1) * _TERMS // 2).all())

    def _lower(self, recording: Recording, *sides: Backend) -> dict[int, Bits]:
        values = (*recording.computed.values(), *recording.case.feeds().values())
        present = {element_type(each) for each in values if isinstance(each, np.ndarray)}
        found = {}
        for code in sorted(present.intersection(FLOATS)):
            each = [astuple(self._bits(side, code, recording.case.store)) for side in sides]
            if (least := Bits(*map(min, zip(*each, strict=True)))) != Bits.usual(code):
                found[code] = least
        return found

    def _bits(self, side: Backend, code: int, store: Store) -> Bits:
        def measure() -> Bits:
            outcome = self.run(side.alone, _probe(code, store))
            sums = outcome.runs[0].values() if isinstance(outcome, Outputs) and outcome.runs else ()
            seen = [Bits.usual(code), *filter(None, (_read(code, each) for each in sums))]
            return Bits(*map(min, zip(*map(astuple, seen), strict=True)))

        return self.cache.recent("precision", 2 * len(FLOATS), (side, code), measure)


def describe(lower: Mapping[int, Bits]) -> Iterator[str]:
    """What each type's probe found, as the end of a sentence about the backend."""
    for code, bits in lower.items():
        usual, name = Bits.usual(code), helper.tensor_dtype_to_np_dtype(code).name
        known = {7: "bfloat16", 10: "float16", FLOAT32_BITS: "float32"}
        if bits.stored < usual.stored:
            yield f"computes {name} in {known.get(bits.stored, f'{bits.stored} bits')}"
        elif bits.factors < usual.factors:
            like = ", as TF32 does" * (bits.factors == 10 and code == TensorProto.FLOAT)
            yield f"multiplies {name} with {bits.factors} of its {usual.factors} bits{like}"
        else:
            yield f"adds {name} up in {known.get(bits.sums, f'{bits.sums} bits')}, not in float32"


def _rows(code: int) -> Array:
    """For each bit, rows whose sums show whether it survives in a factor, a sum or a result."""
    bits = Bits.usual(code).sums
    rows = np.zeros((bits, 4, _TERMS))
    small = _LARGE * 0.5 ** np.arange(1, bits + 1)
    rows[:, 0, 0], rows[:, 0, 1] = _LARGE + small, -_LARGE
    rows[:, 1:3] = small[:, None, None]
    for row, (first, last) in ((1, (0, -1)), (2, (17, 40))):  # kernels add in any order
        rows[:, row, first], rows[:, row, last] = _LARGE, -_LARGE
    rows[:, 3, 0], rows[:, 3, 1] = _LARGE, small
    return rows.reshape(-1, _TERMS).astype(helper.tensor_dtype_to_np_dtype(code))


def _probe(code: int, store: Store) -> Case:
    """The rows are summed by each kind of kernel."""
    rows = _rows(code)
    count, ones = len(rows), np.ones((_COLUMNS, _TERMS), rows.dtype)
    feeds = {"rows": rows}
    shapes: dict[str, tuple[int, ...]] = {"products": (count, _COLUMNS), "sums": (count, 1)}
    weights = [numpy_helper.from_array(ones.T, "matrix")]
    nodes = [
        helper.make_node("MatMul", ["rows", "matrix"], ["products"]),
        helper.make_node("ReduceSum", ["rows"], ["sums"], axes=[1]),
    ]
    if code != TensorProto.DOUBLE:  # which few backends convolve
        feeds["images"], shapes["maps"] = rows[..., None, None], (count, _COLUMNS, 1, 1)
        weights.append(numpy_helper.from_array(ones[..., None, None], "kernel"))
        nodes.append(helper.make_node("Conv", ["images", "kernel"], ["maps"], kernel_shape=[1, 1]))
    inputs = {name: store.put(value) for name, value in feeds.items()}
    return Case(_model(nodes, feeds, shapes, weights), inputs, store)


def _read(code: int, result: object) -> Bits | None:
    """Only ratios are looked at, so that a fault which scales the results misleads nothing."""
    usual = Bits.usual(code)
    if not isinstance(result, np.ndarray) or result.shape[:1] != (4 * usual.sums,):
        return None
    sums = result.reshape(usual.sums, 4, -1)[..., 0].astype(np.float64)
    with np.errstate(all="ignore"):
        share = sums / sums[0] * 2.0 ** np.arange(usual.sums)[:, None]
    kept = np.abs(share - 1) < 0.01
    distinct = np.append(sums[:-1, 3] > sums[-1, 3], True)
    factors, results = _leading(kept[:, 0]), _leading(distinct)
    # Narrow sums lose only some of the small terms, and fewer still once those have gathered.
    found = factors, _leading(kept[:, 1] & kept[:, 2]), results
    if min(found) < FEWEST_BITS:
        return None
    pairs = zip(found, astuple(usual), strict=True)
    return Bits(*(seen if seen < full - 2 else full for seen, full in pairs))


def _leading(holds: Array) -> int:
    return int(np.logical_and.accumulate(holds).sum())


def _model(
    nodes: list[NodeProto],
    feeds: Mapping[str, Array],
    shapes: Mapping[str, tuple[int, ...]],
    weights: list[TensorProto],
) -> ModelProto:
    code = element_type(next(iter(feeds.values())))
    inputs = [helper.make_tensor_value_info(name, code, x.shape) for name, x in feeds.items()]
    outputs = [helper.make_tensor_value_info(name, code, shape) for name, shape in shapes.items()]
    for node in nodes:
        node.name = node.output[0]
    graph = helper.make_graph(nodes, "precision", inputs, outputs, weights)
    return helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 11)])
