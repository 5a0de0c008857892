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
from reducer.report.snippet.setting import Setting
from reducer.workers.process import MEMORY_OVERRUN

SNIPPET = "snippet.py"
MOST_LINES, MOST_CHARACTERS = 60, 6000
MOST_BYTES = 64 << 20  # a tensor of one value takes a line, whatever its size
FEWEST_TRIES = 20
_STANDARD_MODULE = re.compile(r"(?m)^\s*(?:with )?(contextlib|ctypes|faulthandler|os|tempfile)\.")
_KEPT_FEEDS = "feeds = {x.name: feeds[x.name] for x in model.graph.input if x.name in feeds}"
_FILL_MEMORY = "ctypes.CDLL(None).mallopt(-6, 165)  # M_PERTURB: glibc now fills new memory"


@dataclass(frozen=True)
class Snippet:
    reproducer: Reproducer
    got: Mapping[str, Value]
    """The outputs of a run that was wrong; empty for a fault."""
    sides: Sides
    setting: Setting
    privacy: Privacy

    def drafts(self) -> Iterator[str]:
        """The plainest first. Raises NoSnippet where one cannot be written."""
        case, failure = self.reproducer.case, self.reproducer.failure
        backend, made = self.sides.backend, self.setting.transformed
        if local := [key for spec in backend.specs for key in local_options(spec)]:
            raise NoSnippet(f"the option {local[0]}= holds what only this machine has")
        if made and made.output_names != case.output_names and backend.name != "ort":
            raise NoSnippet("the transform changes the outputs, which this backend gives by place")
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
        backend, at = self.sides.backend, self.reproducer.case.output_names.index(self._output)
        call = CALLS[backend.name](self.setting.options, self.setting.session, model.case, at)
        imports, rewriting = _transform_lines(self.setting.transforms)
        fault = self.reproducer.failure.fault
        if fault and fault.stage == "transform":  # the runtime has no part in it
            call, kept = Call((), (), ()), quoted(model.case.output_names[at])
            check = [f"assert {kept} in [output.name for output in model.graph.output]"]
        else:
            rewriting += [_KEPT_FEEDS] * bool(rewriting and model.case.inputs)
            check = self._assertion() if self.reproducer.expected else []
        body = [*_model_lines(model), *self._test(model.case, rewriting, call, check)]
        if self.reproducer.failure.flaky:
            body = self._repeated(body, fill_memory=fill_memory)
        body = [*call.setup, *body]
        variables = [
            f"os.environ[{quoted(name)}] = {quoted(spec.env[name])}"
            for spec in backend.specs
            for name in spec.share_env
        ]
        used = _STANDARD_MODULE.findall("\n".join([*variables, *body]))
        imports += [
            "import onnx",
            *call.imports,
            *["import numpy as np"] * ("np." in "".join(body)),
        ]
        name = _test_name(model.case)
        lines = [
            f"# {self._heading()}",
            *_import_lines({*imports, *(f"import {each}" for each in used)}, variables),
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
        what = {
            "mismatch": "Gets a wrong result",
            "error": "Raises an error",
            "crash": "Kills its process",
            "hang": "Hangs until a timer ends its process",
        }[self.reproducer.failure.symptom]
        releases = self.privacy.scrub(self.setting.releases)
        return f"{what} on {releases}, and passes once the bug is fixed."

    def _test(self, case: Case, rewriting: list[str], call: Call, check: list[str]) -> list[str]:
        fed, made, fault = (
            self.reproducer.case,
            self.setting.transformed,
            self.reproducer.failure.fault,
        )
        if made:  # whose inputs may have another float type
            fed = fed.with_model(fed.model, made.inputs)
        feeds = _feed_lines(case, fed) if call.run or "feeds" in "".join(rewriting) else []
        stages = {"transform": rewriting, "compile": call.compile, "run": call.run}
        if earlier := self.sides.earlier:
            first = _feed_lines(case, with_earlier_inputs(fed, earlier))
            stages["run"] = [
                "# The bug needs an earlier run.",
                *first,
                *call.run,
                *feeds,
                *call.run,
            ]
            feeds = feeds if rewriting else []
        if fault and fault.kind == "hang":
            limits, compiles = self.sides.limits, fault.stage != "run"
            seconds = limits.compile(case) if compiles else limits.run(case, compiles=False)
            stages[fault.stage] = _timed(stages[fault.stage], seconds)
        lines = [*(line for stage in stages.values() for line in stage), *check]
        if not self.reproducer.expected and self.reproducer.failure.symptom != "error":
            clean = "with contextlib.suppress(Exception):  # a clean refusal is a fix too"
            lines = [clean, *_indented(lines)]
        return [*feeds, *lines]

    def _repeated(self, body: list[str], *, fill_memory: bool) -> list[str]:
        plan = self.reproducer.plan
        tries = max(FEWEST_TRIES, plan.trials * plan.runs)
        loop = f"for _ in range({tries}):  # the result changes between runs"
        return [*[_FILL_MEMORY] * fill_memory, loop, *_indented(body)]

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


def _transform_lines(code: str) -> tuple[list[str], list[str]]:
    """Its imports, and the rest. The files that it writes go to a temporary folder."""
    imports = [line for line in code.splitlines() if line.startswith(("import ", "from "))]
    rest = [line for line in code.splitlines() if line not in imports]
    placed = [re.sub(r"'(\w+\.onnx)'", r'f"{folder}/\1"', line) for line in rest]
    if placed == rest:
        return imports, rest
    return imports, ["with tempfile.TemporaryDirectory() as folder:", *_indented(placed)]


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
