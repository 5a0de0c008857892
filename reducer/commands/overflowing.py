"""The result for a model that overflows float16: the node at fault, and no report to send."""

from pathlib import Path

from msgspec import structs

from reducer.commands.publishing import commit
from reducer.commands.records import Reduction, basic_record, not_anonymized
from reducer.commands.result import Result
from reducer.explain.cause import Cause
from reducer.files.source import Source
from reducer.graph.float16 import LARGEST
from reducer.graph.save import save_model
from reducer.oracle.overflow import KIND, Overflow
from reducer.report import describe, result
from reducer.report.reproducer import DATA_SET, write_inputs


def write_overflow(reduction: Reduction, overflow: Overflow) -> Result:
    with reduction.folder.staging() as stage:
        record = stage_overflow(reduction, overflow, stage, reduction.session.source)
        return commit(reduction, stage, record)


def stage_overflow(
    reduction: Reduction, overflow: Overflow, stage: Path, source: Source
) -> result.Reduced:
    """`source` is the model that overflows."""
    case, privacy = overflow.alone, reduction.privacy
    basic = basic_record(reduction, "reduced", case)
    basic.kind = basic.original_kind = KIND
    if basic.anonymized:
        basic.anonymized = not_anonymized(
            "an overflow is yours to fix, so nothing is drafted to share"
        )
    save_model(case, stage / "model.onnx")
    write_inputs(stage / DATA_SET, case)
    return result.Reduced(
        **structs.asdict(basic),
        symptom=KIND,
        verified=True,
        minimal=True,
        overflow=result.Overflow(overflow.node, overflow.operator, overflow.value, LARGEST),
        cause=describe.cause(Cause(overflow.explanation, overflow.node, wrong_alone=True), privacy),
        nodes=describe.nodes(case, source.original_nodes),
    )
