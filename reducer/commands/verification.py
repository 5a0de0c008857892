"""Checks the files that were written, in a fresh process, as their reader will."""

import contextlib
from dataclasses import replace
from pathlib import Path

from reducer.files.source import open_source
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.dataflow import Dataflow
from reducer.inputs.sets import read_data_set
from reducer.oracle.cache import Cache
from reducer.oracle.checker import Checker
from reducer.oracle.compare import compare
from reducer.oracle.signature import Signature, same_failure
from reducer.report.repro_script import FIXED, PRESENT
from reducer.report.reproducer import DATA_SET, Reproducer, script_arguments
from reducer.workers.process import Overrun
from reducer.workers.runner import Outputs
from reducer.workers.script import Script, start_script
from reducer.workers.workers import Trial

START_SECONDS = 120  # for each of the script's processes, beyond the limits that it enforces itself


def why_script_cannot_start(checker: Checker, folder: Path) -> str:
    """Has the `repro.py` in `folder` load the backend. Empty if that works."""
    if not checker.sides.backend.on_one_machine:
        return ""
    script = _start_repro(checker, folder, "--version")
    with contextlib.suppress(Overrun):  # a slow import is no fault
        if script.wait(START_SECONDS):
            return _gist(script.output)
    return ""


class Verification:
    """Starts at once, so that other work can go on beside it."""

    def __init__(self, checker: Checker, folder: Path, reproducer: Reproducer) -> None:
        self._checker, self._folder, self._reproducer = checker, folder, reproducer
        self._script: Script | None = None
        self.script_trouble = ""
        """After `objection`: why `repro.py` could not tell, if the files were judged without it."""
        if checker.sides.backend.is_scriptable and checker.sides.backend.on_one_machine:
            self._script = _start_repro(checker, folder)

    def objection(self) -> str:
        """Why the files do not show the failure; empty if they do."""
        if self._reproducer.second and (objection := self._first_models_objection()):
            return objection
        return self._scripts_objection(self._script) if self._script else self._read_back()

    def _first_models_objection(self) -> str:
        """Of two models, `repro.py` runs the second. The first must give the stored outputs."""
        checker, case = self._checker, self._case_in("model.onnx")
        assert checker.sides.reference is not None
        outcome = checker.run(checker.sides.reference, case, Trial(fresh=True))
        if not isinstance(outcome, Outputs):
            return f"read back from its files, model.onnx gives {outcome}"
        handles = read_data_set(
            self._folder / DATA_SET, case.model.graph.output, "output", case.store
        )
        for name, tolerance in checker.sides.tolerances.for_outputs(case).items():
            if compare(case.store.get_value(handles[name]), outcome.runs[0][name], tolerance):
                return "read back from its files, model.onnx does not give the stored outputs"
        return ""

    def _case_in(self, file: str) -> Case:
        store, scratch = self._reproducer.case.store, self._checker.workers.host.scratch.folder
        model = open_source(self._folder / file, store, scratch).model
        declared = walk.fed_inputs(model.graph)
        return Case(model, read_data_set(self._folder / DATA_SET, declared, "input", store), store)

    def _scripts_objection(self, script: Script) -> str:
        case, plan, limits = (
            self._reproducer.case,
            self._reproducer.plan,
            self._checker.sides.limits,
        )
        each = START_SECONDS + limits.compile(case) + plan.runs * limits.run(case, compiles=True)
        try:
            code = script.wait(plan.trials * each * len(self._checker.sides.backend.specs))
        except Overrun as overrun:
            self.script_trouble = str(overrun)
            return self._read_back()
        said = script.output.strip()
        if code == PRESENT and said.endswith("The bug is present."):
            return ""
        if code == FIXED:
            return f"repro.py exits with {code}: {_gist(said)}"
        self.script_trouble = _gist(said)
        return self._read_back()

    def cancel(self) -> None:
        if self._script:
            self._script.end()

    def _read_back(self) -> str:
        """With no script that can tell, the files are loaded again and judged as in the search."""
        checker, written = self._checker, self._reproducer
        if checker.traits.asks:
            return ""
        case, expected = self._case_in(written.file), written.expected if written.truth else None
        seen = replace(checker, cache=Cache()).check(case, written.plan, expected=expected).failure
        signature = Signature(written.failure)
        if seen and same_failure(signature, Dataflow(case.model.graph), case, seen, exact=False):
            return ""
        return f"read back from its files, the case {'fails differently' if seen else 'passes'}"


def _start_repro(checker: Checker, folder: Path, *flags: str) -> Script:
    backend = checker.sides.backend
    *_, runtime = specs = backend.specs
    env = {name: value for spec in specs for name, value in spec.env.items()}
    argv: list[str | Path] = [folder.absolute() / "repro.py", *flags, *script_arguments(backend)]
    return start_script(replace(runtime, env=env), checker.workers.host, argv)


def _gist(said: str) -> str:
    return " ".join(said.split())[-400:]
