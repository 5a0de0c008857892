"""Tells whether the wrong values are what a node gives when it reads another node's result."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations, islice

import networkx as nx
import numpy as np
from onnx import NodeProto, helper

from reducer.explain.draws import fresh_draws
from reducer.explain.experiments import Experiments, NotFound
from reducer.explain.origin import fails_alone
from reducer.graph import walk
from reducer.graph.arithmetic import BROADCASTING
from reducer.graph.case import Case
from reducer.graph.cut import add_initializer
from reducer.graph.dataflow import Dataflow
from reducer.graph.dtypes import is_string
from reducer.graph.operands import structural_operands
from reducer.graph.store import Value, arrays_in
from reducer.oracle.compare import compare, widened
from reducer.oracle.runs import Values
from reducer.workers.runner import Outputs

MOST_NODES, MOST_BYTES = 16, 1 << 20  # the work grows with the cube of the nodes
FEWEST_DRAWS, MOST_DRAWS = 4, 12
MOST_PAIRS = 2000
TELLING_DRAWS = 2
"""So many fresh inputs must come out wrong, and in just the way that the misreading predicts."""


@dataclass(frozen=True)
class StaleRead:
    node: str
    wanted: str
    found: str
    instruction: str | None = None
    """The one that overwrites the buffer, where the backend shows its code."""
    after_pass: str | None = None
    second: str | None = None
    """Another read that goes wrong with it, in words."""

    def __str__(self) -> str:
        first = f"{self.node} read {self.found} where it should read {self.wanted}"
        return f"{first}, and {self.second}" if self.second else first


@dataclass(frozen=True)
class _Misreading:
    node: str
    operands: tuple[int, ...]
    wanted: str
    found: str
    shape: tuple[int, ...]


_Suspect = tuple[_Misreading, ...]
"""The reads that go wrong together."""


def find_stale_read(experiments: Experiments) -> tuple[StaleRead, str]:
    failure, case = experiments.signature.failure, experiments.case
    if failure.flaky or not any(each.category in ("values", "nonfinite") for each in failure.wrong):
        raise NotFound("the failure is not one of steady wrong values")
    if case.nodes > MOST_NODES or case.bytes > MOST_BYTES or experiments.recording.made_up:
        raise NotFound("the case is too large, or its values could not be recorded")
    singles = list(_misreadings(experiments))
    try:
        return _stale_read_among(experiments, [(each,) for each in singles])
    except NotFound:
        # Pairs are many, so they are kept for a backend that is known to reuse buffers wrongly.
        if experiments.brief or not experiments.traits.order_sensitive:
            raise
        return _stale_read_among(experiments, _pairs(experiments, singles))


def _stale_read_among(experiments: Experiments, tried: list[_Suspect]) -> tuple[StaleRead, str]:
    got = experiments.got if tried else {}
    left = _consistent(experiments, experiments.case, tried, got) if got else {}
    if not left:
        raise NotFound(f"no substitution gives the backend's values ({len(tried)} tried)")
    if experiments.brief:
        raise NotFound("a substitution fits, but there are no runs left to confirm it")
    confirmed, draws = _confirmed(experiments, list(left))
    # An operand that a kernel ignores looks like one that it reads twice.
    readers = {each.node for suspect in confirmed for each in suspect}
    alone = {node for node in readers if _wrong_alone(experiments, node)}
    shown = cache(lambda misreading: _with_overwrite(experiments, misreading))
    believed = [
        sorted(map(shown, suspect), key=lambda read: not read.instruction)
        for suspect in confirmed
        if alone.isdisjoint(each.node for each in suspect)
    ]
    if not believed:
        raise NotFound("a substitution fits these inputs by chance; it did not hold on others")
    reads = max(believed, key=lambda reads: sum(bool(each.instruction) for each in reads))
    equal = len({tuple(map(str, each)) for each in believed})
    substitutions = (f"{read.found} in place of {read.wanted} at {read.node}" for read in reads)
    return replace(reads[0], second=str(reads[1]) if reads[1:] else None), (
        f"{' with '.join(substitutions)} gives the backend's values, on these inputs and on "
        f"{draws} random ones"
        + (f" ({equal - 1} more cannot be told from it by values)" if equal > 1 else "")
    )


def _pairs(experiments: Experiments, singles: list[_Misreading]) -> list[_Suspect]:
    """First those that one overwritten buffer would explain."""
    flow = experiments.recording.flow
    behind = {name: flow.cone([name]) for name in {each.found for each in singles}}
    pairs: list[_Suspect] = [
        (a, b)
        for a, b in combinations(singles, 2)
        if a.node != b.node or set(a.operands).isdisjoint(b.operands)
        if not (a.node in behind[b.found] and b.node in behind[a.found])
    ]
    pairs.sort(key=lambda pair: len({name for each in pair for name in (each.wanted, each.found)}))
    return pairs[:MOST_PAIRS]


def _misreadings(experiments: Experiments) -> Iterator[_Misreading]:
    flow, values = experiments.recording.flow, experiments.recording
    arrays = {
        name: value
        for name in (*flow.producer, *experiments.case.inputs)
        if values.has(name) and name not in values.constants
        if isinstance(value := values.value(name), np.ndarray)
    }
    behind = {name: flow.cone([name]) for name in arrays}
    for reader in flow.in_order(flow.cone(experiments.signature.failure.outputs)):
        node = flow.nodes[reader]
        result = arrays.get(node.output[0]) if node.op_type in BROADCASTING else None
        for wanted in dict.fromkeys(node.input):
            if wanted not in arrays or wanted in structural_operands(node):
                continue
            places = tuple(at for at, name in enumerate(node.input) if name == wanted)
            # A backend may keep a broadcast operand in a buffer of the result's size.
            shapes = {} if result is None else {result.size: result.shape}
            shapes[arrays[wanted].size] = arrays[wanted].shape
            for found, writer in flow.producer.items():
                # What overwrites a buffer runs after its writer, and before its reader.
                if found not in arrays or writer in behind[wanted] or reader in behind[found]:
                    continue
                if arrays[found].dtype == arrays[wanted].dtype and arrays[found].size in shapes:
                    for operands in dict.fromkeys([places, *((at,) for at in places)]):
                        shape = shapes[arrays[found].size]
                        yield _Misreading(reader, operands, wanted, found, shape)


def _confirmed(experiments: Experiments, suspects: list[_Suspect]) -> tuple[list[_Suspect], int]:
    """Those that predict what the backend gives on fresh inputs, and the number of these."""
    telling, draws = dict.fromkeys(suspects, 0), 0
    for case in islice(fresh_draws(experiments.case), MOST_DRAWS):
        if not experiments.checker.expected(case):
            continue
        run = next(experiments.checker.runs(case))
        if run.fault:
            continue
        draws += 1
        shown = {name for name in run.wrong if _is_finite(run.values[name])}
        left = _consistent(experiments, case, list(telling), run.values, explains=False)
        telling = {each: telling[each] + bool(shown & outputs) for each, outputs in left.items()}
        if not telling or (draws >= FEWEST_DRAWS and min(telling.values()) >= TELLING_DRAWS):
            break
    return [each for each, count in telling.items() if count >= TELLING_DRAWS], draws


def _consistent(
    experiments: Experiments,
    case: Case,
    suspects: Sequence[_Suspect],
    got: Values,
    *,
    explains: bool = True,
) -> dict[_Suspect, set[str]]:
    """The misreadings under which the reference gives `got`, each with the outputs it reaches."""
    reference = experiments.checker.sides.reference
    assert reference is not None
    twin, names = _with_variants(experiments, case, suspects)
    outcome = experiments.checker.run(reference, twin)
    if not isinstance(outcome, Outputs):  # one invalid variant spoils all that are run with it
        half = len(suspects) // 2
        parts = (suspects[:half], suspects[half:]) if half else ()
        found = (_consistent(experiments, case, part, got, explains=explains) for part in parts)
        return {each: outputs for part in found for each, outputs in part.items()}
    values, tolerances = outcome.runs[0], experiments.checker.sides.tolerances.for_outputs(case)
    if case is experiments.case:
        tolerances = experiments.signature.failure.tolerances(tolerances)
    return {
        suspect: set(renamed)
        for suspect, renamed in zip(suspects, names, strict=True)
        if not (explains and renamed.keys().isdisjoint(experiments.signature.failure.outputs))
        and not any(compare(values[new], got[old], tolerances[old]) for old, new in renamed.items())
    }


def _with_variants(
    experiments: Experiments, case: Case, suspects: Sequence[_Suspect]
) -> tuple[Case, list[dict[str, str]]]:
    """One model that also computes the outputs under each suspect, and their names there."""
    model, flow = case.copy_model(), experiments.recording.flow
    graph, taken, names = model.graph, walk.tensor_names(model) | case.node_names, []
    for number, suspect in enumerate(suspects):
        renames: dict[str, str] = {}
        for name in _in_order(flow, suspect):
            misread = [each for each in suspect if each.node == name]
            if misread or not renames.keys().isdisjoint(flow.reads[name]):
                renames |= {t: walk.fresh_name(f"{t}_{number}", taken) for t in flow.writes[name]}
                copy = _renamed(flow.nodes[name], renames)
                for each in misread:
                    shape, stale = (walk.fresh_name(f"{n}{number}", taken) for n in ("to", "stale"))
                    add_initializer(model, case.store.put(np.array(each.shape, np.int64), shape))
                    operands = [renames.get(each.found, each.found), shape]
                    graph.node.append(helper.make_node("Reshape", operands, [stale], stale))
                    for at in each.operands:
                        copy.input[at] = stale
                graph.node.append(copy)
        reached = [info for info in case.model.graph.output if info.name in renames]
        for info in reached:
            graph.output.add(name=renames[info.name], type=info.type)
        names.append({info.name: renames[info.name] for info in reached})
    return case.with_model(model), names


def _in_order(flow: Dataflow, suspect: _Suspect) -> Iterator[str]:
    """The operations, with each that overwrites a buffer before the buffer's reader."""
    digraph = flow.digraph.copy()
    digraph.add_edges_from((flow.producer[each.found], each.node) for each in suspect)
    return nx.topological_sort(digraph)


def _renamed(node: NodeProto, renames: dict[str, str]) -> NodeProto:
    copy = deepcopy(node)
    walk.redirect([copy], renames)
    copy.output[:] = [renames.get(name, name) for name in node.output]
    copy.name = walk.writes(copy)[0]
    return copy


def _wrong_alone(experiments: Experiments, node: str) -> bool:
    try:
        return fails_alone(experiments, node)[0]
    except NotFound:
        return False


def _with_overwrite(experiments: Experiments, suspect: _Misreading) -> StaleRead:
    names = suspect.node, suspect.wanted, suspect.found
    checker = experiments.checker
    shown = checker.call("find_overwrite", experiments.case, checker.sides.backend.options, *names)
    if not isinstance(shown, dict):
        return StaleRead(*names)
    instruction, after = (shown.get(key) and str(shown[key]) for key in ("instruction", "pass"))
    return StaleRead(*names, instruction, after)


def _is_finite(value: Value) -> bool:
    return all(is_string(a.dtype) or np.isfinite(widened(a)).all() for a in arrays_in(value))
