"""Names the cause of a failure, as far as experiments on the small case show it."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

from reducer.explain.backend_view import find_kernels
from reducer.explain.blame import Blame, find_blame
from reducer.explain.experiments import Experiment, Experiments, NotFound
from reducer.explain.neighbour import Neighbour, find_neighbour
from reducer.explain.opset import MOST_OPSETS, find_opset
from reducer.explain.origin import (
    MOST_NODES,
    fails_alone,
    find_bystanders,
    find_origin,
    find_within,
)
from reducer.explain.stale import MOST_DRAWS, StaleRead, find_stale_read
from reducer.explain.switches import (
    OnOriginal,
    Original,
    confirm_passes,
    find_passes,
    turned,
)
from reducer.explain.zero_sign import find_zero_sign
from reducer.graph import walk
from reducer.graph.body_runs import is_wrapper
from reducer.graph.recording import Recording
from reducer.oracle.by_design import by_design
from reducer.oracle.checker import Checker
from reducer.oracle.signature import Signature
from reducer.workers.switches import workaround

LONGEST_HEADLINE = 160
FEW_NODES = 4  # in a longer list, a reader cannot tell which one fails


@dataclass(frozen=True)
class Cause:
    """None, or an empty tuple, stands for "not found"; `experiments` says why."""

    summary: str = ""
    first_wrong_node: str | None = None
    """In the main graph."""
    first_wrong_tensor: str | None = None
    wrong_alone: bool | None = None
    bystanders: tuple[str, ...] = ()
    passes: tuple[str, ...] = ()
    passes_for_original: tuple[str, ...] = ()
    """Those of `passes` that only the original needs."""
    on_original: OnOriginal | None = None
    workaround: str | None = None
    opset: int | None = None
    """A later one in which the case is right."""
    kernels: tuple[str, ...] = ()
    """What the backend runs in place of the nodes."""
    by_design: str | None = None
    """What the backend does on purpose, where that is the whole failure."""
    zero_sign: str | None = None
    """The node whose result is off only in the sign of a zero, which a later node makes visible."""
    stale_read: StaleRead | None = None
    inner_node: str | None = None
    """The one at fault among those that `first_wrong_node` holds or calls."""
    blame: Blame | None = None
    """Where the backend has transforms."""
    good: Neighbour | None = None
    experiments: tuple[Experiment, ...] = ()


def explain(
    checker: Checker,
    recording: Recording,
    signature: Signature,
    original: Original | None = None,
    *,
    brief: bool = False,
) -> Cause:
    """`brief` allows each experiment only a run or two, as suits a search that was stopped."""
    experiments = Experiments(checker, recording, signature, brief)
    blame = _blame(experiments)
    in_backend = not (blame and blame.who)
    cause = replace(_place(experiments, in_backend=in_backend), blame=blame)
    cause = _with_passes(experiments, cause, original)
    if cause.on_original in (None, "cured", "another failure") and not cause.passes_for_original:
        cured = replace(signature, cure=cause.passes)
        cause = replace(cause, by_design=by_design(checker, recording, cured))
    if in_backend and not (cause.passes or cause.by_design or cause.stale_read):
        cause = _without_switch(experiments, cause)
    good = experiments.attempt(
        "good",
        "make one small edit at a time, and run both sides",
        6 if experiments.traits.slow_compile or signature.plan.processes == "fresh" else 24,
        partial(find_neighbour, experiments, cause.first_wrong_node),
    )
    return replace(
        cause, summary=_summary(experiments, cause), good=good, experiments=tuple(experiments.log)
    )


def _blame(experiments: Experiments) -> Blame | None:
    def work() -> tuple[Blame, str]:
        if blame := find_blame(experiments.checker, experiments.case, experiments.signature):
            return blame, str(blame)
        raise NotFound("nothing but the backend runs what the transforms make")

    stages = len(experiments.checker.sides.backend.transforms)
    method = "run the output of each transform in turn, with nothing optimized"
    return experiments.attempt("blame", method, stages, work) if stages else None


def _place(experiments: Experiments, *, in_backend: bool) -> Cause:
    """A stale read is looked for only `in_backend`: a transform's wrong wiring looks like one."""
    flow, stale = experiments.recording.flow, None
    if experiments.signature.failure.wrong and in_backend:
        stale = experiments.attempt(
            "stale_read",
            "on the reference, let each node read the results of others, and compare",
            2 * MOST_DRAWS + 4,
            partial(find_stale_read, experiments),
        )
    if stale:  # looking at its result often hides the failure, but the substitution has shown it
        node: str | None = stale.node
        tensor: str | None = flow.writes[stale.node][0]
    else:
        method = "make inner tensors outputs, and compare them in graph order"
        node, tensor = experiments.attempt(
            "first_wrong_node",
            method
            if experiments.signature.failure.wrong
            else "look for a node in the backend's answer",
            20,
            partial(find_origin, experiments),
        ) or (None, None)
    alone, bystanders = None, None
    if node is not None:
        method = "run that node alone, on the values that it should get"
        alone = experiments.attempt(
            "wrong_alone", method, 1, partial(fails_alone, experiments, node)
        )
    if len(flow.operations) > 1 and not stale:
        method = "put another elementwise operator in each node's place"
        bystanders = experiments.attempt(
            "bystanders", method, MOST_NODES, partial(find_bystanders, experiments)
        )
    signed = None
    if (
        node
        and alone is False
        and experiments.signature.failure.wrong
        and not (stale or experiments.brief)
    ):
        signed = find_zero_sign(
            experiments.checker, experiments.recording, experiments.signature, node
        )
    found = Cause("", node, tensor, alone, bystanders or (), zero_sign=signed, stale_read=stale)
    if (
        node
        and experiments.signature.failure.wrong
        and is_wrapper(experiments.case.model, flow.nodes[node])
    ):
        method = "compare the tensors inside that node"
        inner = experiments.attempt(
            "first_wrong_node", method, 20, partial(find_within, experiments, node)
        )
        return replace(found, inner_node=inner)
    return found


def _with_passes(experiments: Experiments, cause: Cause, original: Original | None) -> Cause:
    method = "turn the backend's optimizations off, and bisect for the fewest that must be"
    passes = experiments.attempt("passes", method, 30, partial(find_passes, experiments))
    if not passes:
        return cause
    confirmed = original and experiments.attempt(
        "on_original",
        "run the original model with the same switches",
        20,
        partial(confirm_passes, experiments, passes, original),
    )
    fares, more = confirmed or (None, ())
    checker = experiments.checker
    return replace(
        cause,
        passes=(*passes, *more),
        passes_for_original=more,
        on_original=fares,
        workaround=workaround(checker.workers, checker.sides.backend, [*passes, *more]),
    )


def _without_switch(experiments: Experiments, cause: Cause) -> Cause:
    method = "convert the case to the later opsets that change its operators"
    opset = experiments.attempt("opset", method, MOST_OPSETS, partial(find_opset, experiments))
    kernels = None
    if "kernels" in experiments.traits.hooks and experiments.case.nodes > 1:
        method = "list what the backend runs once it has optimized the case"
        kernels = experiments.attempt("kernels", method, 0, partial(find_kernels, experiments))
    return replace(cause, opset=opset, kernels=kernels or ())


def _summary(experiments: Experiments, cause: Cause) -> str:
    sentence = _finding(experiments, cause)
    if (blame := cause.blame) and not cause.by_design:
        sentence = _with_blame(experiments, blame, sentence)
    if experiments.checker.sides.earlier:
        sentence = f"In a second run, after one on other inputs: {sentence}"
    if cause.passes:
        names = ", ".join(cause.passes)
        remedy = f"turning off {names}" if turned(cause.passes) == "off" else names
        remedy = f"the option {names}" if turned(cause.passes) == "set" else remedy
        sentence += f"; {remedy} cures " + {
            "another failure": "this case, but the original model has another failure too",
            "not cured": "this case, but not the original model",
        }.get(cause.on_original or "", "it")
        sentence += ", in the original model too" * bool(
            cause.by_design and cause.on_original == "cured"
        )
    if cause.kernels:
        fused = "fuses them into one" if len(cause.kernels) == 1 else "runs them as"
        sentence += f"; the backend {fused} {', then '.join(cause.kernels)}"
    if cause.opset:
        sentence += f"; converting the case to opset {cause.opset} cures it"
    return sentence if sentence.endswith("...") else f"{sentence}."


def _with_blame(experiments: Experiments, blame: Blame, finding: str) -> str:
    if blame.transform is None:
        return f"{str(blame).capitalize()}: {finding}"
    if blame.outcome == "differs" and experiments.signature.failure.wrong:
        return f"{blame}: {finding}"
    said = blame.detail.rstrip(". ")
    said = said[:LONGEST_HEADLINE] + "..." * (len(said) > LONGEST_HEADLINE)
    return f"Given {_operators(experiments)}, {blame}" + (f": {said}" if said else "")


def _finding(experiments: Experiments, cause: Cause) -> str:
    flow, failure, node = (
        experiments.recording.flow,
        experiments.signature.failure,
        cause.first_wrong_node,
    )
    if cause.by_design:
        return (
            f"{_operators(experiments)}: lower precision by design, not a bug, as {cause.by_design}"
        )
    if cause.zero_sign and node:
        return (
            f"{_named(experiments, cause.zero_sign)} is wrong only in the sign of a zero, which "
            f"{_named(experiments, node)} turns into a visible difference"
        )
    if stale := cause.stale_read:
        since = f", after the pass {stale.after_pass}" if stale.after_pass else ""
        return f"{stale}: a reused buffer{since}"
    if fault := failure.fault:
        subject = (
            _named(experiments, node) if node and cause.wrong_alone else _operators(experiments)
        )
        if node and not cause.wrong_alone and len(flow.operations) > FEW_NODES:
            others = _operators(experiments, but=node)
            subject = f"{_named(experiments, node)} together with {others}"
        what = {
            "hang": "never finishes",
            "check": "fails when run by hand" if experiments.traits.asks else "fails the check",
            "crash": f"crashes ({fault.signal_name})" if fault.signal else "crashes",
            "error": "says that it lacks support" if fault.unsupported else "raises an error",
        }[fault.kind]
        if fault.kind == "check":
            return f"A model of {subject} {what}"
        said = fault.headline.rstrip(". ") if fault.kind != "hang" else ""
        said = _start_of(said) if len(said) > LONGEST_HEADLINE else said
        at_times = "at times " * failure.flaky
        return f"Given {subject}, the backend {at_times}{what}" + (f": {said}" if said else "")
    first = next((each for each in failure.wrong if each.name == cause.first_wrong_tensor), None)
    what = {
        "shape": "the wrong shape",
        "type": "the wrong type",
        "nonfinite": "values that differ in NaN or infinity",
    }.get(first.category if first else "", "wrong values")
    what = "values that change between runs" if failure.flaky else what
    if node is None:
        operators = _operators(experiments)
        return f"A model of {operators} gives {what}, but the node at fault was not found"
    named = _named(experiments, node)
    if cause.inner_node:
        return f"{_named(experiments, cause.inner_node)} gives {what} inside {named}"
    if cause.wrong_alone:
        return f"{named} gives {what} on its own"
    if cause.wrong_alone is None:
        return f"{named} is the first node seen to give {what}"
    few = len(flow.operations) <= MOST_NODES
    others = _operators(experiments, but=node) if few else "other nodes"
    return f"{named} is right alone, but gives {what} together with {others}"


def _start_of(message: str) -> str:
    """It ends with a sentence if it can, and else with a word."""
    start = message[: LONGEST_HEADLINE + 1]
    ends = (start.rfind(mark, LONGEST_HEADLINE // 2) for mark in (". ", " "))
    return start[: next((end for end in ends if end > 0), -1)].rstrip(".,:; ") + "..."


def _named(experiments: Experiments, node: str) -> str:
    operator = next(
        (n.op_type for n in walk.all_nodes(experiments.case.model) if n.name == node), ""
    )
    return node if operator in node else f"{node} ({operator})"


def _operators(experiments: Experiments, but: str | None = None) -> str:
    nodes = walk.all_nodes(experiments.case.model)
    counts = Counter(n.op_type for n in nodes if n.name != but and not walk.is_constant(n))
    words = [name if count == 1 else f"{count} {name}" for name, count in counts.items()]
    if len(words) > 8 or not words:
        return f"{counts.total()} nodes"
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
