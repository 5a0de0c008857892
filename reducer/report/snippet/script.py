"""Puts a snippet together. Nothing here is known to work until it has been run."""

import math
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.store import Value
from reducer.oracle.history import with_earlier_inputs
from reducer.oracle.sides import Sides
from reducer.report.privacy import Privacy
from reducer.report.reproducer import Reproducer, local_options
from reducer.report.snippet import assertion
from reducer.report.snippet.calls import CALLS, Call
from reducer.report.snippet.literals import (
    INDENT,
    TOO_LARGE,
    NoSnippet,
    assignment,
    block,
    literal,
    quoted,
    wrapped,
)
from reducer.report.snippet.model_text import ModelText, model_texts
from reducer.workers.process import MEMORY_OVERRUN
from reducer.workers.releases import PACKAGES

SNIPPET = "snippet.py"
MOST_LINES, MOST_CHARACTERS = 60, 6000
MOST_BYTES = 64 << 20  # a tensor of one value takes a line, whatever its size
FEWEST_TRIES = 20
_FILL_MEMORY = "ctypes.CDLL(None).mallopt(-6, 165)  # M_PERTURB: glibc now fills new memory"


def can_have_snippet(sides: Sides) -> bool:
    return sides.backend.name in CALLS and not sides.backend.transforms


@dataclass(frozen=True)
class Snippet:
    reproducer: Reproducer
    got: Mapping[str, Value]
    """The outputs of a run that was wrong; empty for a fault."""
    sides: Sides
    version: str
    privacy: Privacy

    def drafts(self) -> Iterator[str]:
        """The plainest first. Raises NoSnippet where one cannot be written."""
        case, failure = self.reproducer.case, self.reproducer.failure
        spec = self.sides.backend.spec
        assert spec is not None
        if local := local_options(spec):
            raise NoSnippet(f"the option {next(iter(local))}= holds what only this machine has")
        if failure.fault and failure.fault.message.startswith(MEMORY_OVERRUN):
            raise NoSnippet("the failure is a limit on memory, which a plain script does not have")
        if case.nodes > MOST_LINES or case.bytes > MOST_BYTES:
            raise NoSnippet(TOO_LARGE)
        for model in model_texts(case):
            yield self._text(model, fill_memory=False)
            if failure.flaky and sys.platform == "linux":
                yield self._text(model, fill_memory=True)

    @cached_property
    def _output(self) -> str:
        """The one that is most plainly wrong."""
        wrong = [each for each in self.reproducer.failure.wrong if each.name in self.got]
        if self.reproducer.failure.wrong and not wrong:
            raise NoSnippet("the failure shows too seldom")
        first = self.reproducer.case.output_names[0]
        return max(wrong, key=lambda each: each.margin).name if wrong else first

    def _text(self, model: ModelText, *, fill_memory: bool) -> str:
        spec, at = self.sides.backend.spec, self.reproducer.case.output_names.index(self._output)
        assert spec is not None
        call = CALLS[spec.name](spec.options, model.case, at)
        body = [*[_FILL_MEMORY] * fill_memory, *_model_lines(model), *self._test(model.case, call)]
        variables = [f"os.environ[{quoted(k)}] = {quoted(spec.env[k])}" for k in spec.share_env]
        used = re.findall(r"(?m)^\s*(?:with )?(ctypes|faulthandler|contextlib)\.", "\n".join(body))
        imports = {"import numpy as np", "import onnx", *call.imports}
        imports |= {f"import {each}" for each in (*used, *["os"] * bool(variables))}
        name = _test_name(model.case)
        lines = [
            f"# {self._heading()}",
            *_import_lines(imports, variables),
            *("", 'MODEL = """', *block(model.text), '"""'),
            *("", "", f"def {name}():"),
            *(part for line in _indented(body) for part in _fitted(line)),
            *("", "", 'if __name__ == "__main__":', f"{INDENT}{name}()"),
        ]
        text = "\n".join(lines) + "\n"
        if len(lines) > MOST_LINES or len(text) > MOST_CHARACTERS:
            raise NoSnippet(TOO_LARGE)
        return text

    def _heading(self) -> str:
        failure, spec = self.reproducer.failure, self.sides.backend.spec
        assert spec is not None
        what = {
            "mismatch": "Fails its assertion",
            "error": "Raises an error",
            "crash": "Kills its process",
            "hang": "Hangs until a timer ends its process",
        }[failure.symptom]
        number = re.match(r"[\w.]*", self.privacy.scrub(self.version), re.ASCII)
        release = f"{PACKAGES[spec.name][0]} {number and number[0]}".strip()
        return f"{what} on {release}, and passes once the bug is fixed."

    def _test(self, case: Case, call: Call) -> list[str]:
        reproducer, failure = self.reproducer, self.reproducer.failure
        feeds, compiling, running = _feed_lines(case, reproducer.case), call.compile, call.run
        if earlier := self.sides.earlier:
            first = _feed_lines(case, with_earlier_inputs(reproducer.case, earlier))
            running = ["# The bug needs an earlier run.", *first, *running, *feeds, *running]
            feeds = []
        if (fault := failure.fault) and fault.kind == "hang":
            limits = self.sides.limits
            if fault.stage == "compile":
                compiling = _timed(compiling, limits.compile(case))
            else:
                running = _timed(running, limits.run(case, compiles=False))
        lines = [*compiling, *running]
        if reproducer.expected:
            lines += self._assertion()
        elif failure.symptom != "error":
            clean = "with contextlib.suppress(Exception):  # a clean refusal is a fix too"
            lines = [clean, *_indented(lines)]
        if failure.flaky:
            tries = max(FEWEST_TRIES, reproducer.plan.trials * reproducer.plan.runs)
            lines = [
                f"for _ in range({tries}):  # the result changes between runs",
                *_indented(lines),
            ]
        return [*feeds, *lines]

    def _assertion(self) -> list[str]:
        case, failure, name = self.reproducer.case, self.reproducer.failure, self._output
        expected = self.reproducer.expected[name]
        if "map_type" in str(case.model.graph.output[case.output_names.index(name)].type):
            if failure.wrong:
                raise NoSnippet("the wrong output is a map, which numpy cannot compare")
            return ["assert actual is not None"]
        if failure.fault:
            return assertion.of_shape(expected)
        tolerance = failure.tolerances(self.sides.tolerances.for_outputs(case))[name]
        return assertion.of_values(expected, self.got[name], tolerance)


def _model_lines(model: ModelText) -> Iterator[str]:
    yield "model = onnx.parser.parse_model(MODEL)"
    for name, array in model.weights.items():
        yield from assignment("weight", array)
        tensor = f"onnx.numpy_helper.from_array(weight, {quoted(name)})"
        yield f"model.graph.initializer.append({tensor})"


def _feed_lines(named: Case, valued: Case) -> list[str]:
    """The two cases differ in their names and their inputs' values at most."""
    values = valued.feeds()
    pairs = zip(*(walk.fed_inputs(each.model.graph) for each in (named, valued)), strict=True)
    feeds = {new.name: values[old.name] for new, old in pairs}
    apart = [line for k, v in feeds.items() for line in assignment(f"feeds[{quoted(k)}]", v)]
    if len(apart) > len(feeds) or len(wrapped(2 * INDENT + f"feeds = {literal(feeds)}")) > 1:
        return ["feeds = {}", *apart]
    return [f"feeds = {literal(feeds)}"]


def _timed(lines: Sequence[str], seconds: float) -> list[str]:
    return [
        f"faulthandler.dump_traceback_later({math.ceil(seconds)}, exit=True)",
        *("try:", *_indented(lines)),
        *("finally:", INDENT + "faulthandler.cancel_dump_traceback_later()"),
    ]


def _import_lines(imports: set[str], variables: list[str]) -> list[str]:
    """The variables are set before any library can read them."""
    ordered = sorted(imports, key=lambda line: (line.startswith("from"), line))
    own = [line for line in ordered if line.split()[1] in sys.stdlib_module_names]
    groups = own, variables, [line for line in ordered if line not in own]
    return [line for group in groups if group for line in ("", *group)][1:]


def _test_name(case: Case) -> str:
    nodes = (node for node in walk.all_nodes(case.model) if not walk.is_constant(node))
    words = dict.fromkeys(re.sub("[^a-z0-9]", "", node.op_type.lower()) for node in nodes)
    return "_".join(["test", *list(words)[:3]])[:70]


def _indented(lines: Sequence[str]) -> list[str]:
    return [INDENT + line for line in lines]


def _fitted(line: str) -> list[str]:
    """A line with a comment is one of ours, and short."""
    return [line] if re.fullmatch(r'[^"]*# .*', line) else wrapped(line)
