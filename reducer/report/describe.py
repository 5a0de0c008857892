"""Makes the parts of a record. All that may quote a backend or a user is scrubbed here."""

import math
import platform
from collections.abc import Mapping
from dataclasses import asdict, replace

import numpy as np
import onnx

from reducer.explain.blame import Blame
from reducer.explain.cause import Cause
from reducer.explain.opinion import Opinion
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.store import Value
from reducer.oracle.compare import Difference, Tolerance, compare
from reducer.oracle.failure import WrongOutput
from reducer.report import result
from reducer.report.differences import differences
from reducer.report.privacy import Privacy
from reducer.report.reproducer import Reproducer, shareable_pattern
from reducer.report.wording import brief_text
from reducer.version import __version__
from reducer.workers.machine import Machine


def versions(backend: str, reference: str | None, privacy: Privacy) -> result.Versions:
    libraries = onnx.__version__, np.__version__, platform.python_version()
    return result.Versions(*privacy.scrub_all([__version__, backend, reference, *libraries]))


def machine(where: Machine, privacy: Privacy) -> result.Platform:
    facts = where.system, where.release, where.distribution, where.architecture, where.processor
    return result.Platform(*privacy.scrub_all(facts))


def nodes(case: Case, origins: Mapping[str, tuple[str | None, int]]) -> list[result.Node]:
    """Each remaining node with its place in the user's model; None for one that a pass made."""
    given = {tensor.name: tensor for tensor in case.model.graph.initializer}
    constants = {name: each for name, each in given.items() if math.prod(each.dims) <= 4}
    brief = {name: brief_text(case.store.get(each)) for name, each in constants.items()}
    given |= {name: each for name, each in case.inputs.items() if type(each) is onnx.TensorProto}
    return [
        result.Node(
            node.name,
            node.op_type,
            list(node.input),
            list(node.output),
            [each.name for each in node.attribute],
            [_type_text(given[each]) if each in given else None for each in node.input],
            original_name,
            original_index,
            list(map(brief.get, node.input)),
        )
        for node in walk.all_nodes(case.model)
        if not walk.is_constant(node)
        for original_name, original_index in [origins.get(node.name, (None, None))]
    ]


def _type_text(tensor: onnx.TensorProto) -> str:
    name = onnx.TensorProto.DataType.Name(tensor.data_type).lower()
    return f"{name}[{','.join(map(str, tensor.dims))}]"


def fault(reproducer: Reproducer, privacy: Privacy) -> result.Fault | None:
    if (found := reproducer.failure.fault) is None:
        return None
    return result.Fault(
        stage=found.stage,
        signal=found.signal_name or None,
        unsupported=found.unsupported,
        operators=list(reproducer.failure.blamed),
        summary=privacy.scrub(str(found)),
        message=privacy.scrub(found.message),
        pattern=shareable_pattern(reproducer, privacy),
    )


def wrong_outputs(
    reproducer: Reproducer, got: Mapping[str, Value], tolerances: Mapping[str, Tolerance]
) -> list[result.WrongOutput]:
    """`got` may be empty, where the backend's values are not at hand."""

    def described(wrong: WrongOutput) -> result.WrongOutput:
        name, elements = wrong.name, list[result.Element]()
        seen: Difference | WrongOutput = wrong
        if name in got:  # which may be another run's than the failure, and have other values
            sides = reproducer.expected[name], got[name], tolerances[name]
            elsewhere = replace(wrong, summary=f"in another run, {wrong.summary}")
            seen, elements = compare(*sides) or elsewhere, differences(*sides)
        return result.WrongOutput(name, seen.category, seen.summary, seen.margin > 1, elements)

    return list(map(described, reproducer.failure.wrong))


def cause(found: Cause, privacy: Privacy, opinion: Opinion | None = None) -> result.Cause:
    stale, good, finding = found.stale_read, found.good, privacy.scrub(found.summary)
    read = {"summary": f"{stale}: a reused buffer.", **asdict(stale)} if stale else None
    doubted = opinion is not None and opinion.supports == "backend"
    return result.Cause(
        summary="The reference may be the wrong one, but measured against it: " * doubted + finding,
        finding=finding,
        blame=_blame(found.blame, privacy) if found.blame else None,
        first_wrong_node=found.inner_node or found.first_wrong_node,
        first_wrong_inside=found.first_wrong_node if found.inner_node else None,
        first_wrong_tensor=found.first_wrong_tensor,
        wrong_alone=found.wrong_alone,
        bystanders=list(found.bystanders),
        passes=list(found.passes),
        opset=found.opset,
        kernels=list(map(privacy.scrub, found.kernels)),
        passes_for_original=list(found.passes_for_original),
        on_original=found.on_original,
        workaround=found.workaround and privacy.scrub(found.workaround),
        by_design=found.by_design,
        stale_read=result.StaleRead(**privacy.scrub_all(read)) if read else None,
        good=result.Good(f"It is right when {good.edit}.", good.same_inputs) if good else None,
        experiments=[result.Experiment(**privacy.scrub_all(asdict(e))) for e in found.experiments],
    )


def _blame(found: Blame, privacy: Privacy) -> result.Blame:
    return result.Blame(found.transform, found.outcome, privacy.scrub(found.detail) or None)
