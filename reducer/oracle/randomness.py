"""Sets aside the random numbers that a model draws itself, which are no fault of a backend."""

import zlib
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from onnx import NodeProto, TensorProto, helper

from reducer.graph import walk
from reducer.graph.body_runs import executed, holders, without_call
from reducer.graph.case import Case
from reducer.graph.cut import CutStyle, cut
from reducer.graph.loops import endless_loops
from reducer.graph.recording import RANDOM_OPERATORS, Recording
from reducer.graph.scopes import function_of, scope_around
from reducer.graph.store import Array, Handle, element_type
from reducer.graph.types import type_of
from reducer.oracle.recorder import Recorder

_MOST_RUNS = 64
_ROUNDS = 6  # frozen draws may lead into another branch, which draws too
_TRIES = 8  # to find draws with which every Loop ends

_Seen = Sequence[tuple[NodeProto, Recording]]
"""Each time that one node drew."""


def freeze_draws(case: Case, recorder: Recorder) -> tuple[Case | None, list[str]]:
    """The case with its random numbers as inputs, or None if it has nothing else; and who drew."""
    drew: dict[str, None] = {}
    for left in reversed(range(_ROUNDS)):
        if not any(map(_may_draw, walk.all_nodes(case.model))):
            break
        # With seeds, two runs of ours freeze the same draws.
        recording = recorder.record(_with_seeds(case, True))
        owners, seen = set(), dict[str, list[tuple[NodeProto, Recording]]]()
        for owner, node, run in executed(recording, recorder.evaluate, _may_draw, _MOST_RUNS):
            if node.op_type != "Dropout" or _is_training(node, run):
                owners.add(owner)
                seen.setdefault(node.name, []).append((node, run))
        if recording.made_up:  # nothing tells which of them run
            holds = holders(case.model, lambda node: node.op_type in RANDOM_OPERATORS)
            owners |= {name for name, node in recording.flow.nodes.items() if holds(node)}
        if not owners:
            break
        if left and (inlined := _with_calls_inlined(case, seen)) is not case:
            case = inlined
            continue
        drew |= dict.fromkeys(seen or sorted(owners))
        whole = owners & seen.keys()
        if seen and not whole and left and (fed := _with_draws_fed(case, seen, recorder)):
            case = fed
            continue
        drew |= dict.fromkeys(sorted(whole or owners))
        rest = set(recording.flow.operations) - (whole if whole and left else owners)
        if (frozen := cut(recording, rest, CutStyle(unknown_sizes=True))) is None:
            return None, list(drew)
        case = _with_seeds(frozen, False)
        if not (recording.made_up or any(map(_may_draw, walk.all_nodes(case.model)))):
            recorder.carry_over(recording, case)
    return case, list(drew)


def _may_draw(node: NodeProto) -> bool:
    drops = walk.is_standard(node, "Dropout") and len(node.input) == 3 and bool(node.input[2])
    return drops or walk.is_standard(node, *RANDOM_OPERATORS)


def _is_training(node: NodeProto, run: Recording) -> bool:
    return run.has(node.input[2]) and bool(np.any(np.asarray(run.value(node.input[2]))))


def _with_seeds(case: Case, seeded: bool) -> Case:
    model = case.copy_model()
    for number, node in enumerate(walk.all_nodes(model), 1):
        at = next((at for at, each in enumerate(node.attribute) if each.name == "seed"), None)
        if _may_draw(node) and seeded and at is None:
            seed = number if node.op_type == "Dropout" else float(number)
            node.attribute.append(helper.make_attribute("seed", seed))
        elif _may_draw(node) and not seeded and at is not None:
            del node.attribute[at]
    return case.with_model(model)


def _with_calls_inlined(case: Case, drawing: Collection[str]) -> Case:
    """A function cannot read a new input."""
    draws = holders(case.model, lambda node: node.name in drawing)
    while True:
        nodes = walk.nested_nodes(case.model.graph.node)
        call = next((n for n in nodes if draws(n) and function_of(case.model, n)), None)
        if call is None:
            return case
        case = without_call(case, call.name)


def _with_draws_fed(case: Case, seen: Mapping[str, _Seen], recorder: Recorder) -> Case | None:
    """The nodes in bodies read their random numbers from new inputs: the same on every trip."""
    endless = endless_loops(case, recorder.evaluate)
    for attempt in range(_TRIES):
        edit = _Edit(case)
        for name, times in seen.items():
            edit.replace(name, times, np.random.default_rng([zlib.crc32(name.encode()), attempt]))
        fed = case.with_model(edit.model, edit.inputs)
        if endless_loops(fed, recorder.evaluate) <= endless and recorder.evaluate(fed) is not None:
            return fed
    return None


class _Edit:
    def __init__(self, case: Case) -> None:
        self.model, self._store = case.copy_model(), case.store
        self.inputs: dict[str, Handle] = {}
        self._tensors, self._names = walk.tensor_names(self.model), set(case.node_names)
        self._nodes: list[NodeProto] = []

    def replace(self, name: str, times: _Seen, rng: np.random.Generator) -> None:
        """What the node does with its operand stays, so that a wrong operand still shows."""
        scope = scope_around(self.model, name)
        assert scope is not None
        node, (twin, run) = scope.node(name), times[0]
        result, op = node.output[0], node.op_type
        drawn = np.asarray(run.value(twin.output[0]))
        tensor = twin.input[0] if twin.input else twin.output[0]
        like = np.asarray(run.value(tensor))
        shapes = {np.shape(np.asarray(r.value((n.input or n.output)[0]))) for n, r in times}
        shape = _common(shapes)
        settings = {each.name: helper.get_attribute_value(each) for each in twin.attribute}
        self._nodes = []

        def feed(array: Array) -> str:
            fed = walk.fresh_name(f"{result}_drawn", self._tensors)
            self.model.graph.input.add(name=fed, type=type_of(array))
            self.inputs[fed] = self._store.put(array)
            return fed

        def give(array: Array, output: str) -> None:
            if len(shapes) > 1:
                self._add("Expand", [feed(array), self._add("Shape", node.input[:1])], output)
            else:
                self._add("Identity", [feed(array)], output)

        if op == "Dropout":
            ratio = float(np.asarray(run.value(twin.input[1])).flat[0]) if twin.input[1] else 0.5
            kept = np.asarray(rng.random(shape) >= ratio)
            gain = np.asarray(kept / (1 - ratio), like.dtype)
            self._add("Mul", [node.input[0], feed(gain)], result)
            for mask in filter(None, node.output[1:]):
                give(kept, mask)
        elif op == "Bernoulli":
            below = self._add(
                "Less", [feed(np.asarray(rng.random(shape), like.dtype)), node.input[0]]
            )
            self._add("Cast", [below], result, to=element_type(drawn))
        elif op == "Multinomial":  # the largest logit, after adding Gumbel noise, is such a sample
            noise = feed(rng.gumbel(size=(drawn.shape[1], *shape)).astype(like.dtype))
            best = self._add(
                "ArgMax", [self._add("Add", [node.input[0], noise])], axis=2, keepdims=0
            )
            kind = settings.get("dtype", TensorProto.INT32)
            self._add("Cast", [self._add("Transpose", [best])], result, to=kind)
        elif "Normal" in op:
            values = rng.normal(settings.get("mean", 0), abs(settings.get("scale", 1)), shape)
            give(np.asarray(values, drawn.dtype), result)
        else:
            low, high = settings.get("low", 0), settings.get("high", 1)
            give(np.asarray(low + (high - low) * rng.random(shape), drawn.dtype), result)
        scope.replace(name, self._nodes)

    def _add(self, op: str, operands: Sequence[str], result: str = "", **settings: int) -> str:
        result = result or walk.fresh_name(f"draw_{op}", self._tensors)
        node = helper.make_node(op, operands, [result], walk.fresh_name(f"{op}_draw", self._names))
        node.attribute.extend(helper.make_attribute(*each) for each in settings.items())
        self._nodes.append(node)
        return result


def _common(shapes: set[tuple[int, ...]]) -> tuple[int, ...]:
    """The largest shape that broadcasts to all of these."""
    if len({len(shape) for shape in shapes}) > 1:
        return ()
    return tuple(sizes[0] if len(set(sizes)) == 1 else 1 for sizes in zip(*shapes, strict=True))
