"""Runs `snippet.py` before it is handed over. Only one that shows the failure is kept."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from reducer.commands.verification import START_SECONDS
from reducer.oracle.checker import Checker
from reducer.oracle.failure import Failure
from reducer.oracle.runs import Values
from reducer.report.privacy import Privacy
from reducer.report.reproducer import Reproducer
from reducer.report.snippet.literals import NoSnippet
from reducer.report.snippet.script import SNIPPET, Snippet
from reducer.report.snippet.setting import can_have_snippet, setting_of
from reducer.workers.process import Overrun
from reducer.workers.script import Script, start_script
from reducer.workers.transform_adapter import INVALID

FLAKY_TRIALS = 3
"""A snippet for a flaky failure must fail in so many processes out of as many."""
_TO_FIND_THE_BACKEND = ("PYTHONPATH", "LD_LIBRARY_PATH", "PATH")
# Older releases of OpenVINO have no variable that turns their telemetry off.
_STARTER = f"""\
import os, runpy, sys
sys.modules["openvino_telemetry"] = None
runpy.run_path(os.path.join(os.path.dirname(__file__), "{SNIPPET}"), run_name="__main__")
"""
_NOT_SHOWN = "a plain script does not show the failure, which repro.py does"


class SnippetTrial:
    """Starts at once, so that other work can go on beside it."""

    def __init__(
        self, checker: Checker, reproducer: Reproducer, got: Values, privacy: Privacy
    ) -> None:
        self._checker, self._reproducer = checker, reproducer
        self._running: list[Script] = []
        self.text = self.why_not = ""
        """After `finish`, one of them says it. Neither does for a backend that never has one."""
        self._drafts = self._draft(got, privacy)
        self._start_next()

    def finish(self, folder: Path) -> None:
        """Writes the snippet into the folder, if there is one."""
        while self._running and not all(map(self._shows_failure, self._running)):
            self.cancel()
            self.why_not = _NOT_SHOWN
            self._start_next()
        if self.text:
            self.why_not = ""
            (folder / SNIPPET).write_text(self.text, encoding="utf-8")

    def cancel(self) -> None:
        while self._running:
            self._running.pop().end()

    def _draft(self, got: Values, privacy: Privacy) -> Iterator[str]:
        checker, reproducer = self._checker, self._reproducer
        if can_have_snippet(checker.sides.backend):
            setting = setting_of(checker, reproducer.case)
            yield from Snippet(reproducer, got, checker.sides, setting, privacy).drafts()

    def _start_next(self) -> None:
        try:
            self.text = next(self._drafts, "")
        except NoSnippet as reason:
            self.text, self.why_not = "", self.why_not or str(reason)
        if not self.text:
            return
        specs, host = self._checker.sides.backend.specs, self._checker.workers.host
        spec = next((each for each in specs if each.python), specs[-1])
        # Its reader will not have the variables that the result leaves out.
        env = {name: value for name, value in spec.env.items() if name in _TO_FIND_THE_BACKEND}
        (folder := host.scratch.new_path("snippet")).mkdir()
        (folder / SNIPPET).write_text(self.text, encoding="utf-8")
        (starter := folder / "start.py").write_text(_STARTER)
        for _ in range(FLAKY_TRIALS if self._reproducer.failure.flaky else 1):
            self._running.append(start_script(replace(spec, env=env), host, [starter]))

    def _shows_failure(self, script: Script) -> bool:
        case, limits = self._reproducer.case, self._checker.sides.limits
        try:
            code = script.wait(
                START_SECONDS + limits.compile(case) + limits.run(case, compiles=False)
            )
        except Overrun:
            return False
        return is_the_failure(self._reproducer.failure, code, script.output)


def is_the_failure(failure: Failure, code: int, said: str) -> bool:
    """A snippet that fails for any other reason would go on failing after the fix."""
    raised = (
        said.rpartition("Traceback (most recent call last):")[2] if "Traceback (" in said else ""
    )
    if not code:
        return False
    if (fault := failure.fault) is None:
        of_values = any(each.category in ("values", "nonfinite") for each in failure.wrong)
        return "\nAssertionError" in raised and not (of_values and "(shapes " in raised)
    if fault.kind == "hang":
        return "Timeout (" in said
    if fault.kind == "crash":
        return not raised and (max(0, -code) == fault.signal or failure.flaky)
    if fault.stage == "transform" and fault.message.startswith(INVALID):
        return "\nAssertionError" in raised
    # An adapter drops the noise from a message, and may put an operator's name before it.
    words = set(re.findall(r"[A-Za-z]{3,}", failure.pattern))
    lacking = sum(word not in said for word in words)
    return bool(raised) and lacking < len(words) and lacking <= max(1, len(words) // 4)
