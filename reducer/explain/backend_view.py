"""What the backend makes of the small case, and how to run its own tools on it."""

import re
from dataclasses import dataclass, field

from reducer.backends.spec import Spec
from reducer.backends.worker import Arrays
from reducer.graph.case import Case
from reducer.oracle.failure import Failure
from reducer.oracle.observer import Observer
from reducer.oracle.rig import INLINE_MODEL_BYTES, model_file

MOST_NODES = 60
_FILE_NAME = re.compile(r"\w[\w.+-]{0,99}", re.ASCII)


@dataclass(frozen=True)
class BackendView:
    dumps: dict[str, str] = field(default_factory=dict)
    """Its optimized graph or IR by file name, in the order of its stages."""
    commands: list[list[str]] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    """What the commands read."""


def backend_view(observer: Observer, case: Case, failure: Failure, *, brief: bool) -> BackendView:
    """Empty as far as the adapter has no such hooks, or they fail."""
    backend, runner = observer.setup.backend, observer.rig.warm(0)
    if not isinstance(backend, Spec) or case.nodes > MOST_NODES or case.bytes > INLINE_MODEL_BYTES:
        return BackendView()
    fault, options = failure.fault, dict(backend.options)
    # A dump is a compile, and a compile that hangs would be waited for in vain.
    in_compile = fault and (fault.stage == "compile" or runner.traits.compiles_in_run)
    stalls = in_compile and failure.symptom == "hang"
    dear = stalls or (brief and runner.traits.slow_compile)
    expected = observer.expected(case)
    with model_file(case) as path:
        dumps = None if dear else runner.call("inspect", str(path), options)
        data = Arrays(case.feeds()), Arrays(expected) if expected else None
        own = runner.call("command_line", str(path), *data, options)
    own = own if isinstance(own, dict) else {}
    return BackendView(
        {name: text for name, text in _named_files(dumps).items() if isinstance(text, str)},
        [list(map(str, argv)) for argv in own.get("commands", ())],
        {
            name: data
            for name, data in _named_files(own.get("files")).items()
            if type(data) is bytes
        },
    )


def _named_files(files: object) -> dict[str, object]:
    """Those whose names stay inside a folder."""
    given = files if isinstance(files, dict) else {}
    return {name: each for name, each in given.items() if _FILE_NAME.fullmatch(str(name))}
