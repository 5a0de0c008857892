"""Refuses a failure that is the set-up's: a typo or a missing package must yield no reproducer."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from onnx import helper

from reducer.errors import InputError
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.cut import cut, empty_like
from reducer.graph.recording import Recording
from reducer.oracle.checker import Checker
from reducer.oracle.failure import Failure
from reducer.oracle.faithful import plain_onnxruntime
from reducer.workers.runner import Fault
from reducer.workers.trivial import IR_VERSION, OPSETS, X, trivial_model

PIECES = 6
_NO_TENSOR = ("got nothing", "got a sequence")
_MISSING = {
    r"\b(Import|ModuleNotFound)Error: |No module named ": ("import a package", "Install it"),
    r"cannot open shared object file|Library not loaded: ": (
        "load a library",
        "Install it, or name its folder in the SPEC with env.LD_LIBRARY_PATH=DIR,",
    ),
    r"CUDA failure 2: out of memory|CU(BLAS|DNN)_STATUS_ALLOC_FAILED|OUT_OF_DEVICE_MEMORY": (
        "get the memory on the device",
        "Free some, or give -j 1,",
    ),
    r"_S_create_c_locale name not valid|Failed to construct locale|unsupported locale setting": (
        "find a locale",
        "Generate it (on Debian and Ubuntu: install locales, then run "
        "`localedef -i en_US -f UTF-8 en_US.UTF-8`)",
    ),
}
_UNREGISTERED = re.compile(r"(\S+):(\S+)\(-?\d+\) is not a registered function/op")


def require_sound_setup(checker: Checker, case: Case, failure: Failure) -> None:
    """Raises InputError where the failure is no bug that this model shows."""
    if failure.fault and failure.symptom in ("error", "crash"):
        _require_whole_installation(checker, failure.fault)
    if checker.traits.judges and not checker.traits.asks:
        _require_discerning_check(checker, case, failure)
    elif not (checker.traits.judges or failure.flaky or failure.symptom == "hang"):
        _require_registered_operators(checker, case, failure)
        _require_working_backend(checker, case, failure)


def _require_whole_installation(checker: Checker, fault: Fault) -> None:
    """A backend may need a thing only for some models, long after it has started."""
    for words, (what, remedy) in _MISSING.items():
        if re.search(words, fault.headline):
            raise InputError(
                f"{fault.tool or checker.sides.backend.label} cannot {what} that it needs for this "
                f"model, which is no bug of the model's. {remedy} and run again. {fault.headline}"
            )


def _require_registered_operators(checker: Checker, case: Case, failure: Failure) -> None:
    """An operator outside ONNX that ONNX Runtime has never heard of is somebody's own."""
    sides, fault = checker.sides, failure.fault
    nodes = {(node.domain, node.op_type): node for node in walk.all_nodes(case.model)}
    if fault is None or all(domain in ("", "ai.onnx") for domain, _ in nodes):
        return
    unknown = _UNREGISTERED.search(fault.headline)
    if not unknown and fault.unsupported:
        answer = checker.run(plain_onnxruntime(sides.reference), case)
        unknown = _UNREGISTERED.search(answer.headline) if isinstance(answer, Fault) else None
    node = nodes.get((unknown[1], unknown[2])) if unknown else None
    if node is None:  # or an optimization made it
        return
    if node.op_type not in fault.headline:
        recording = checker.recorder.record(case)
        alone = cut(recording, [node.name]) if node.name in recording.flow.nodes else None
        if not (alone and isinstance(checker.run(sides.backend, alone), Fault)):
            return
    name = sides.backend.label
    if node.domain == "com.microsoft":
        remedy = "Use a release of ONNX Runtime that has it"
    elif "custom_ops" in (checker.traits.options or ()):
        remedy = "Name the library that defines it with custom_ops=PATH in the SPEC"
    else:
        remedy = "Use an adapter that registers it, or --backend ort:custom_ops=PATH"
    raise InputError(
        f"{name} does not know the custom operator {node.domain}:{node.op_type}, which is no bug "
        f"of the backend's. {remedy}."
    )


def _require_working_backend(checker: Checker, case: Case, failure: Failure) -> None:
    """A failure that two unrelated operators show alone is not the doing of the model's nodes."""
    backend = checker.sides.backend

    def alike(seen: Failure | None) -> bool:
        if seen and seen.fault:
            return (seen.symptom, seen.pattern) == (failure.symptom, failure.pattern)
        return seen is not None and all(each.summary.endswith(_NO_TENSOR) for each in seen.wrong)

    def fails(piece: Case) -> bool:
        seen = checker.check(piece)
        return bool(seen.obstacle) or alike(seen.failure)

    def fails_with(ir_version: int, opsets: Mapping[str, int]) -> bool:
        for operator in ("Relu", "Neg"):
            model = trivial_model(operator, ir_version, opsets)
            lone = case.with_model(model, {"x": case.store.put(X)})
            if failure.fault is None:
                if not fails(lone):
                    return False
            # The reference is not asked, since it may be as old as the backend.
            elif not (
                isinstance(outcome := checker.run(backend, lone), Fault)
                and alike(Failure.of_fault(outcome, lone))
            ):
                return False
        return True

    opsets = {each.domain: each.version for each in case.model.opset_import}
    opsets[""] = opsets.pop("ai.onnx", opsets.get("", OPSETS[""]))
    if not (alike(failure) and fails_with(case.model.ir_version, opsets)):
        return
    if not fails_with(IR_VERSION, OPSETS):
        _refuse_new_version(checker, case.model.ir_version, opsets, fails_with)
    elif not failure.unsupported and all(map(fails, _pieces(checker.recorder.record(case)))):
        doubt = "Are its device, driver and options right?"
        if not (backend.spec and backend.spec.built_in):
            doubt = "Is there a typo in the adapter, or is something that it needs missing?"
        if not backend.spec:
            doubt += " If one error breaks the process, use an adapter file, which gets new ones."
        if who := failure.fault and failure.fault.tool:
            doubt = "Is there a typo in it, or is something that it needs missing?"
        who = who or " then ".join(tool.label for tool in (*backend.named_transforms, backend))
        raise InputError(
            f"{who} fails in this way whatever it is given, even a lone Relu, so the "
            f"model is not the cause: {failure}. {doubt}"
        )


def _refuse_new_version(
    checker: Checker,
    ir_version: int,
    opsets: Mapping[str, int],
    fails_with: Callable[[int, Mapping[str, int]], bool],
) -> None:
    """Names the version that is too new, and the newest that works. An old one is a mere limit."""

    def require(
        what: str, stamped: int, oldest: int, fails: Callable[[int], bool], fix: str
    ) -> None:
        if stamped > oldest and fails(stamped):
            newest = oldest + bisect_left(range(oldest + 1, stamped), True, key=fails)
            release = f"{checker.sides.backend.label} {checker.traits.version}".strip()
            raise InputError(
                f"The model has {what} {stamped}, but {release} reads at most {newest}. That is "
                f"no bug. Use a newer release of the backend, or {fix.format(newest)}."
            )

    def with_opset(domain: str, version: int) -> bool:
        return fails_with(IR_VERSION, {**OPSETS, domain: version})

    save = "save the model with `model.ir_version = {}`"
    require("IR version", ir_version, IR_VERSION, lambda each: fails_with(each, OPSETS), save)
    for domain, version in opsets.items():
        export = "export the model for opset {}"
        fails = partial(with_opset, domain)
        require(f"{domain} opset".strip(), version, OPSETS.get(domain, 1), fails, export)


def _require_discerning_check(checker: Checker, case: Case, failure: Failure) -> None:
    tried = 0
    for piece in _pieces(checker.recorder.record(case)):
        seen = checker.check(piece)
        if not seen.obstacle:
            if seen.failure is None:
                return
            tried += 1
    assert failure.fault is not None
    said = "\n".join(failure.fault.message.strip().splitlines()[-8:])
    raise InputError(
        f"The check command passes nothing: not the model, and none of {tried} small, separate "
        "pieces of it. So it cannot tell the bug from anything else; is there a typo in it, or "
        f"does it only work on the whole model? On the model:\n{said}"
    )


def _pieces(recording: Recording) -> Iterator[Case]:
    """Single nodes of different operators from all over the model, under their own names."""
    flow = recording.flow
    by_operator = {flow.nodes[name].op_type: name for name in reversed(flow.operations)}
    spread = flow.operations[:: max(1, len(flow.operations) // PIECES)]
    for name in list(dict.fromkeys([*flow.in_order(by_operator.values()), *spread]))[:PIECES]:
        if len(flow.operations) > 1 and (piece := cut(recording, [name])):
            yield piece
    # Every node of a tiny model may have the bug, but a mere copy of an input does not.
    case = recording.case
    for info in walk.fed_inputs(case.model.graph)[:1]:
        model = empty_like(case.model)
        result = next(
            (name for name in case.output_names if name != info.name), f"{info.name}_copy"
        )
        model.graph.node.append(helper.make_node("Identity", [info.name], [result], "Identity"))
        model.graph.input.append(info)
        model.graph.output.add(name=result, type=info.type)
        yield case.with_model(model)
