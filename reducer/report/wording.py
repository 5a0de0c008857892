"""The words that both reports share, taken from the record."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from reducer.graph.store import Value
from reducer.report.result import Explained, Record, Reduced
from reducer.report.spelling import JUDGES, clipped, counted

SHOWN_ELEMENTS = 48


@dataclass(frozen=True)
class Project:
    """What a backend's issue template asks about, beyond versions."""

    name: str
    interface: str = "Python package"
    device: tuple[str, str, str] | None = None
    """Its word for where a model runs, the option that says so, and the adapter's default."""
    repository: str = ""
    """On GitHub, for a transform."""


_PROJECTS = {
    "ort": Project("ONNX Runtime", device=("Execution provider", "provider", "cpu")),
    "ort-web": Project("ONNX Runtime Web", "the npm package's WebAssembly build, under Node.js"),
    "ort-transformers": Project(
        "ONNX Runtime's transformers optimizer",
        device=("On a GPU", "use_gpu", "false"),
        repository="microsoft/onnxruntime",
    ),
    "ort-quantize": Project("ONNX Runtime's quantizer", repository="microsoft/onnxruntime"),
    "onnxsim": Project("onnxsim", repository="onnxsim/onnxsim"),
    "onnxslim": Project("onnxslim", repository="inisis/OnnxSlim"),
    "onnxoptimizer": Project("onnxoptimizer", repository="onnx/optimizer"),
    "onnxscript": Project("onnxscript", repository="microsoft/onnxscript"),
    "opset": Project("onnx.version_converter", repository="onnx/onnx"),
    "onnxconverter-fp16": Project(
        "onnxconverter-common", repository="microsoft/onnxconverter-common"
    ),
    "onnx-reference": Project("onnx.reference"),
    "glow": Project("Glow", "the Repro tool", ("Glow backend", "backend", "Interpreter")),
    "onnx-mlir": Project("onnx-mlir", "the compiler's command", ("Optimization level", "opt", "3")),
    "iree": Project("IREE", device=("Target", "target", "llvm-cpu")),
    "openvino": Project("OpenVINO", device=("Device", "device", "CPU")),
    "tvm": Project("TVM", device=("Target", "target", "llvm")),
    "tract": Project("tract"),
}


def project_name(record: Explained) -> str:
    """Of whoever is at fault. A transform has its version, as their releases are many."""
    tool = record.guilty_transform
    name = (tool.spec if tool else record.backend).partition(":")[0]
    project = _PROJECTS[name].name if name in _PROJECTS else name
    provider = re.search(r"[:,]provider=([\w+]+)", record.backend)
    if provider and record.device and not tool:
        return f"{project} on {provider[1]}"
    return f"{project} {tool.version}".strip() if tool else project


def issue_tracker(record: Reduced) -> str | None:
    tool = record.guilty_transform
    project = _PROJECTS.get(tool.spec.partition(":")[0]) if tool else None
    return f"https://github.com/{project.repository}/issues" if project else None


def title(record: Explained) -> str:
    cause, fault = record.cause, record.fault
    needed = [node for node in record.nodes if node.name not in cause.bystanders]
    operators = list(dict.fromkeys(node.op_type for node in needed))
    subject = " + ".join(operators)
    if not 0 < len(operators) <= 4:
        culprits = [node.op_type for node in needed if node.name == cause.first_wrong_node]
        named = " + ".join((culprits or (fault.operators if fault else []))[:2])
        subject = f"{named} in " * bool(named) + f"a pattern of {counted(len(needed), 'node')}"
    if stale := cause.stale_read:
        reader = next(node for node in record.nodes if node.name == stale.node)
        what = f"{reader.op_type} reads a buffer that was overwritten"
        what += f" after {stale.after_pass}" if stale.after_pass else ""
    elif cause.by_design:
        what = f"lower precision by design for {subject}"
    elif cause.blame and cause.blame.outcome == "invalid":
        what = f"invalid output for {subject}"
        what += f" ({', '.join(cause.passes)})" if cause.passes else ""
    elif fault and fault.unsupported:
        what = f"{subject} is not supported"
    else:
        symptom = {
            "mismatch": "wrong result",
            "flaky": "result changes between runs",
            "check": "failure",
        }.get(record.kind, record.kind)
        what = f"{symptom} for {subject}"
        switches = [name for name in cause.passes if not name.startswith("-")]
        what += f" ({', '.join(switches)})" if switches else ""
    judged = record.backend in JUDGES and not record.guilty_transform
    return what[0].upper() + what[1:] if judged else f"{project_name(record)}: {what}"


def symptom(record: Explained) -> str:
    """The first of the finding's two sentences. The cause is the second."""
    backend, reference = record.sides
    opening = f"On this model of {counted(record.nodes_after, 'node')}, {backend}"
    if (fault := record.fault) and fault.stage == "transform":
        deed = {"error": "fails", "crash": "crashes", "hang": "hangs"}[record.symptom]
        runs = ", which runs as it is" * record.has_expected_outputs
        return f"The rewrite {deed} on this model of {counted(record.nodes_after, 'node')}{runs}."
    if fault:
        what = {
            "error": f"raises an error at {fault.stage} time",
            "crash": f"crashes at {fault.stage} time",
            "hang": f"gives {fault.message}",
            "check": "shows the failure",
        }[record.symptom]
        what += f", while {reference} runs it" * record.has_expected_outputs
    else:
        wrong = record.wrong_outputs[0]
        what = f"disagrees with {reference} on {wrong.name} ({wrong.summary})"
    if any(name.startswith("test_data_set_1/") for name in record.files):
        what += ", once the same compiled model has run on the inputs in test_data_set_1"
    if flaky := record.flaky:
        what += f", in {flaky.failing_runs} of {counted(flaky.runs, 'run')}"
    return f"{opening} {what}."


def finding(record: Explained) -> tuple[str, str, str]:
    """The cause's sentence in three parts, of which the middle is the backend's own words."""
    text = record.cause.finding
    said = record.fault.message.partition("\n")[0].rstrip(". ") if record.fault else ""
    if not said or (start := text.find(f": {said[:20]}") + 2) < 2:
        return text, "", ""
    end = start + len(os.path.commonprefix([text[start:], said]).rstrip(". "))  # noqa: RUF071
    end += 3 * text.startswith("...", end)
    return text[:start], text[start:end], text[end:]


def rewrite_calls(record: Explained) -> str:
    """What was done to the model, as far as the transforms say."""
    return "\n".join(each.code for each in record.transforms if each.code)


def about_the_pair(record: Explained) -> str:
    tools = " then ".join(each.spec.partition(":")[0] for each in record.transforms)
    if "transformed.onnx" not in record.files:
        said = f"There is no transformed.onnx, since {tools} gave no model to run."
    else:
        said = f"The file transformed.onnx is what {tools} made of model.onnx."
    given = [name for name in record.files if name.startswith("transforms/given")]
    return said + "".join(f" The stage at fault was given {name}." for name in given[:1])


def doubt(record: Explained) -> str | None:
    """What a reader must know before anything else."""
    if record.cause.by_design:
        return "This is lower precision by design, not a bug. There is no need to report it."
    opinion = record.third_opinion
    return opinion.summary if opinion.supports == "backend" else None


def good_sentence(record: Explained) -> str:
    good = record.cause.good
    if good is None:
        return "A working neighbour was not found."
    data = "the same inputs" if good.same_inputs else "the inputs in good_inputs"
    return f"{good.summary} That model is good.onnx, which takes {data}."


def how_to_reproduce(record: Reduced) -> tuple[str, str | None]:
    """A paragraph, and the command where there is one."""
    needs = record.reader_must_supply or ""
    if "adapter.py" not in record.files:
        return f"Unpack the attached zip. {needs}", None
    install = f": {record.install.rstrip('.')}" if record.install else ""
    tools = (f"{t.spec.partition(':')[0]} ({t.install})" for t in record.transforms if t.install)
    listed = ", ".join(["numpy", "onnx", *tools])
    return (
        f"Unpack the attached zip. The script needs {listed} and the backend{install}. It exits "
        f"with 1 while the bug is there, and with 0 once it is fixed. {needs}".strip(),
        "python repro.py",
    )


def own_commands(record: Explained) -> str:
    return "\n".join(map(shlex.join, record.backend_files.commands))


def caveats(record: Record) -> Iterator[str]:
    if record.kind != record.original_kind:
        yield f"In the original model, the failure showed as: {record.original_kind}."
    if isinstance(record, Reduced) and record.stopped:
        yield f"The model may not be minimal, as {record.stopped}."
    if record.anonymized:
        yield record.anonymized.summary
    yield from record.warnings
    yield from record.notes


def environment(record: Record) -> list[tuple[str, str]]:
    versions, machine = record.versions, record.platform
    name, _, rest = record.backend.partition(":")
    tools = (each for each in record.transforms if not each.in_backend)
    rows = [("Transform", f"{each.spec} {each.version}".strip()) for each in tools]
    rows += [("Backend", record.backend), ("Version", versions.backend)]
    if project := _PROJECTS.get(name):
        rows.append(("Used through", project.interface))
        if project.device:
            word, option, default = project.device
            given = dict(pair.partition("=")[::2] for pair in rest.split(","))
            rows.append((word, given.get(option, default)))
    if device := record.device:
        rows += [
            ("Runs on", device.name + ", in software" * device.software),
            ("Driver", device.driver),
            ("Libraries", ", ".join(device.libraries)),
        ]
    if record.reference:
        rows.append(("Reference", f"{record.reference} {versions.reference}".strip()))
    system = f"{machine.system} {machine.release}"
    rows += [
        ("System", ", ".join(filter(None, [machine.distribution, system]))),
        ("Architecture", ", ".join(filter(None, [machine.machine, machine.processor]))),
        ("Python", f"{versions.python}, onnx {versions.onnx}, numpy {versions.numpy}"),
    ]
    return [(key, value) for key, value in rows if value]


def provenance(record: Record) -> str:
    if not isinstance(record, Reduced):
        return f"Written by onnx-reduce {record.versions.tool}."
    return (
        f"Reduced from {counted(record.nodes_before, 'node')} to {record.nodes_after:,} in "
        f"{counted(record.checks, 'check')} by onnx-reduce {record.versions.tool}."
    )


def type_text(value: Value) -> str:
    if not isinstance(value, np.ndarray):
        return "empty optional" if value is None else f"sequence of {len(value)}"
    name = "string" if value.dtype.kind in "OUS" else value.dtype.name
    return f"{name}[{','.join(map(str, value.shape))}]"


def value_text(value: Value, *, lines: bool = False) -> str:
    """Each number with just the digits that tell it from its neighbours."""
    if isinstance(value, list):
        items = [value_text(item) for item in value[:4]] + ["..."] * (len(value) > 4)
        return f"[{', '.join(items)}]"
    if value is None:
        return "none"
    edge = 3 if value.ndim < 3 else 1
    text = np.array2string(
        value,
        72,
        threshold=SHOWN_ELEMENTS,
        edgeitems=edge,
        separator=", ",
        formatter={"all": _item},
    )
    return clipped(text if lines else " ".join(text.split()), 2000 if lines else 600)


def brief_text(value: Value) -> str | None:
    """Of a tensor that is small enough to be written in the place of its name."""
    is_small = isinstance(value, np.ndarray) and value.size <= 4
    return text if is_small and len(text := value_text(value)) <= 20 else None


def _item(element: Any) -> str:
    return repr(clipped(str(element), 40)) if isinstance(element, str) else str(element)
