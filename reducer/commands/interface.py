"""Gives the second of two models the inputs and outputs of the first, or says why it cannot."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, TypeProto

from reducer.align.matcher import Match
from reducer.align.pair import Pair, Port, adapted, with_inputs_of
from reducer.errors import InputError
from reducer.files.elements import declared_dims, declared_type, spell_declared
from reducer.files.refusal import listing
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.dataflow import Dataflow
from reducer.graph.dtypes import is_float, is_integer
from reducer.graph.float16 import without_functions
from reducer.graph.store import Array
from reducer.graph.types import conforms, is_dynamic
from reducer.oracle.randomness import freeze_draws
from reducer.oracle.recorder import Recorder
from reducer.report.wording import type_text


@dataclass(frozen=True)
class Interface:
    before: ModelProto
    after: ModelProto
    names: Sequence[str]
    """What to call the second model, and the first."""
    only_outputs: Sequence[str]

    def require_common(self) -> None:
        after, before = self.names
        old, new = _inputs(self.before), _inputs(self.after)
        # A tool may rightly drop an input that nothing needs, or only for its shape.
        if new.keys() - old.keys() or self._needed_inputs() - new.keys():
            raise InputError(
                f"The two models take other inputs: {before} takes {listing(old)}, and {after} "
                f"takes {listing(new)}. They must have the same names."
            )
        for name in new:
            if not _are_compatible(old[name], new[name]):
                raise InputError(
                    f"The two models take other inputs: {name!r} is {spell_declared(old[name])} in "
                    f"{before}, and {spell_declared(new[name])} in {after}."
                )
        old, new = _outputs(self.before), _outputs(self.after)
        if not {*(self.only_outputs or (*old, *new))} <= old.keys() & new.keys():
            shared = " To judge those that both have, name them with --only-output."
            raise InputError(
                f"The two models give other outputs: {before} gives {listing(old)}, and {after} "
                f"gives {listing(new)}." + (shared if old.keys() & new.keys() else "")
            )

    def fixed_shapes(self) -> dict[str, list[int]]:
        """Of the inputs whose sizes only the second model fixes."""
        old, new = _inputs(self.before), _inputs(self.after)
        fixed = (n for n in new if is_dynamic(old[n]) and not is_dynamic(new[n]))
        return {name: [*map(int, dims)] for name in fixed if (dims := declared_dims(new[name]))}

    def pair_on(self, case: Case, recorder: Recorder) -> tuple[Pair, list[str]]:
        """`case` is the first model with its inputs. Also returns the nodes that draw at random."""
        feeds, inputs = case.feeds(), {}
        for name, declared in _inputs(self.after).items():
            if not conforms(feeds[name], declared):
                raise InputError(
                    f"{self.names[0]} takes {name!r} as {spell_declared(declared)}, and the input "
                    f"is {type_text(feeds[name])}. Give inputs that suit both models."
                )
            if (inside := _converted(feeds[name], declared)) is not None:
                inputs[name] = Port(Match(name), inside, np.asarray(feeds[name]))
        old, outputs = _outputs(self.before), {}
        for name in self._judged:
            outside = np.empty(0, declared_type(old[name]) or object)
            if (inside := _converted(outside, _outputs(self.after)[name])) is not None:
                outputs[name] = Port(Match(name), inside, outside)
        after = adapted(case.with_model(self.after), inputs, outputs)
        (before, drew), (after, also) = (self._settled(each, recorder) for each in (case, after))
        if drew or also:
            after = self._with_the_same_draws(after, before, case)
        return Pair(
            with_inputs_of(before, after), with_inputs_of(after, before, leading=True)
        ), drew

    @property
    def _judged(self) -> list[str]:
        return list(dict.fromkeys(self.only_outputs or _outputs(self.before)))

    def _needed_inputs(self) -> set[str]:
        flow = Dataflow(self.before.graph)
        nodes = (
            n for n in flow.cone(self._judged) if flow.nodes[n].op_type not in ("Shape", "Size")
        )
        return {name for node in nodes for name in flow.reads[node]} & _inputs(self.before).keys()

    def _settled(self, case: Case, recorder: Recorder) -> tuple[Case, list[str]]:
        """With its functions inlined, its random numbers as inputs, and only the judged outputs."""
        frozen, drew = freeze_draws(without_functions(case), recorder)
        if frozen is None or not {*self._judged} <= {*frozen.output_names}:
            raise InputError(
                f"An output is drawn at random by {listing(drew)}, so it always differs."
            )
        model, declared = frozen.copy_model(), {i.name: i for i in frozen.model.graph.output}
        del model.graph.output[:]
        model.graph.output.extend(declared[name] for name in self._judged)
        return frozen.with_model(model), drew

    def _with_the_same_draws(self, after: Case, before: Case, given: Case) -> Case:
        old, new = (
            {n: np.asarray(x) for n, x in each.feeds().items() if n not in given.inputs}
            for each in (before, after)
        )
        if [each.shape for each in old.values()] != [each.shape for each in new.values()]:
            raise InputError(
                "The two models draw random numbers in other shapes or in another order, so they "
                "cannot be given the same ones. Make the draws inputs of both."
            )
        pairs = zip(new, old, strict=True)
        return adapted(after, {n: Port(Match(o), new[n], old[o]) for n, o in pairs}, {})


def _inputs(model: ModelProto) -> dict[str, TypeProto]:
    return {info.name: info.type for info in walk.fed_inputs(model.graph)}


def _outputs(model: ModelProto) -> dict[str, TypeProto]:
    return {info.name: info.type for info in model.graph.output}


def _are_compatible(old: TypeProto, new: TypeProto) -> bool:
    first, second = declared_type(old), declared_type(new)
    if first is None or second is None or first == second:
        return bool(old.WhichOneof("value") == new.WhichOneof("value"))
    return _converted(np.empty(0, first), new) is not None


def _converted(value: object, declared: TypeProto) -> Array | None:
    """None unless the type is another of the same family, as float16 is to float32."""
    dtype = declared_type(declared) if declared.HasField("tensor_type") else None
    if not isinstance(value, np.ndarray) or dtype is None or dtype == value.dtype:
        return None
    alike = any(holds(dtype) and holds(value.dtype) for holds in (is_float, is_integer))
    return np.empty(0, dtype) if alike else None
