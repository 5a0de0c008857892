"""What the backend makes of the small case, and how to run its own tools on it."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx
from google.protobuf.message import DecodeError

from reducer.explain.experiments import Experiments, NotFound
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.types import INFERENCE_ERRORS
from reducer.oracle.checker import Checker
from reducer.oracle.failure import Failure
from reducer.workers.model_file import INLINE_MODEL_BYTES
from reducer.workers.worker import Arrays

MOST_NODES = 60
MOST_KERNELS = 6  # more say nothing in a sentence
_FILE_NAME = re.compile(r"\w[\w.+-]{0,99}", re.ASCII)


@dataclass(frozen=True)
class BackendView:
    dumps: dict[str, str] = field(default_factory=dict)
    """Its optimized graph or IR by file name, in the order of its stages."""
    commands: list[list[str]] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    """What the commands read."""


def backend_view(checker: Checker, case: Case, failure: Failure, *, brief: bool) -> BackendView:
    """Empty as far as the adapter has no such hooks, or they fail."""
    if case.nodes > MOST_NODES or case.bytes > INLINE_MODEL_BYTES:
        return BackendView()
    fault, options = failure.fault, checker.sides.backend.options
    # A dump is a compile, and a compile that hangs would be waited for in vain.
    in_compile = fault and (fault.stage == "compile" or checker.traits.compiles_in_run)
    stalls = in_compile and failure.symptom == "hang"
    dear = stalls or (brief and checker.traits.slow_compile)
    expected = checker.expected(case)
    dumps = None if dear else checker.call("inspect", case, options)
    data = Arrays(case.feeds()), Arrays(expected) if expected else None
    own = checker.call("command_line", case, *data, options)
    own = own if isinstance(own, dict) else {}
    return BackendView(
        dict(_texts(_named_files(dumps))),
        [list(map(str, argv)) for argv in own.get("commands", ())],
        {
            name: data
            for name, data in _named_files(own.get("files")).items()
            if type(data) is bytes
        },
    )


def find_kernels(experiments: Experiments) -> tuple[tuple[str, ...], str]:
    """Where no switch names the pass, what the nodes became points to it."""
    checker, case = experiments.checker, experiments.case
    if experiments.brief or experiments.signature.failure.fault or case.nodes > MOST_NODES:
        raise NotFound("it is only listed for a small case that runs")
    kernels = tuple(map(str, checker.call("kernels", case, checker.sides.backend.options) or ()))
    if not 0 < len(kernels) <= MOST_KERNELS:
        raise NotFound(f"the backend lists {len(kernels)} kernels")
    flow = experiments.recording.flow
    if kernels == tuple(flow.nodes[name].op_type for name in flow.operations):
        raise NotFound("it runs the nodes as they are")
    return kernels, f"it runs {', then '.join(kernels)}"


def _texts(dumps: dict[str, object]) -> Iterator[tuple[str, str]]:
    for name, content in dumps.items():
        if isinstance(content, str):
            yield name, content
        elif isinstance(content, bytes) and name.endswith(".onnx"):
            with contextlib.suppress(DecodeError, *INFERENCE_ERRORS):
                yield f"{name}.txt", _in_text_syntax(onnx.ModelProto.FromString(content))


def _in_text_syntax(model: onnx.ModelProto) -> str:
    used = {"", *(node.domain for node in walk.all_nodes(model))}
    opsets = [opset for opset in model.opset_import if opset.domain in used]
    del model.opset_import[:]  # a runtime may list every domain that it knows
    model.opset_import.extend(opsets)
    return onnx.printer.to_text(model)


def _named_files(files: object) -> dict[str, object]:
    """Those whose names stay inside a folder."""
    given = files if isinstance(files, dict) else {}
    return {name: each for name, each in given.items() if _FILE_NAME.fullmatch(str(name))}
