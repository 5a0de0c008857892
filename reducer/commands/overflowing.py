"""The result for a model that overflows float16: the node at fault, and no report to send."""

from reducer.commands.records import Ending, Registrar
from reducer.commands.result import Result
from reducer.explain.cause import Cause
from reducer.graph import walk
from reducer.graph.float16 import LARGEST
from reducer.graph.save import save_model
from reducer.oracle.overflow import Overflow
from reducer.report.findings import describe_cause
from reducer.report.folder import ResultFolder
from reducer.report.record import describe_nodes, shareable, write_record
from reducer.report.reproducer import DATA_SET, write_values

KIND = "overflow"


def explanation(overflow: Overflow) -> str:
    return (
        f"{overflow}. The model is at fault, not the backend: keep that node and those that read "
        "its result in float32, or scale its values down."
    )


def publish_overflow(registrar: Registrar, folder: ResultFolder, overflow: Overflow) -> Result:
    case = overflow.alone
    record = registrar.about("reduced", case, Ending()) | {
        **dict.fromkeys(("kind", "original_kind", "symptom"), KIND),
        **dict.fromkeys(("minimal", "verified", "complete"), True),
        **dict.fromkeys(("fault", "flaky", "third_opinion", "backend_files", "install")),
        **{key: [] for key in ("wrong_outputs", "other_failures", "steps")},
        "overflow": {
            "node": overflow.node,
            "op_type": overflow.operator,
            "value": overflow.value,
            "limit": LARGEST,
        },
        "cause": describe_cause(Cause(explanation(overflow), overflow.node, wrong_alone=True)),
        "has_expected_outputs": False,
        "reader_must_supply": None,
        "nodes": describe_nodes(case, registrar.session.source.original_nodes),
    }
    with folder.staging() as stage:
        save_model(case, stage / "model.onnx")
        write_values(
            stage / DATA_SET, "input", walk.fed_inputs(case.model.graph), case.inputs, case
        )
        written = write_record(stage, shareable(record, registrar.privacy))
        folder.commit(stage)
    return Result(folder.path, written)
