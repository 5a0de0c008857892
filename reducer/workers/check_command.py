"""A user's own check script as the judge, with Polygraphy's conventions."""

import os
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from reducer.errors import InputError
from reducer.graph.store import Value
from reducer.workers.environment import TELEMETRY_OFF
from reducer.workers.in_process import Hookless
from reducer.workers.process import Child, Host, Overrun
from reducer.workers.runner import Fault, Job, Outcome, Outputs, Traits

POLYGRAPHY_NAME = "polygraphy_debug.onnx"
_EXCEPTION = re.compile(r"^Traceback \(most recent call last\):\n(?:[ \t].*\n)+([\w.]+)", re.M)


@dataclass(frozen=True)
class CheckCommand:
    argv: tuple[str, ...]
    fail_codes: tuple[int, ...] = ()
    fail_patterns: tuple[str, ...] = ()
    label = "the check command"
    spec = None

    def start(self, host: Host, fill: int, *, fresh: bool) -> "CommandRunner":
        return CommandRunner(self, host)

    def mentions(self, placeholder: str) -> bool:
        return any(placeholder in word for word in self.argv)


class CommandRunner(Hookless):
    """Runs the command in the user's directory, where its relative paths mean something."""

    def __init__(self, command: CheckCommand, host: Host) -> None:
        self._command, self._host = command, host
        self.traits = Traits(
            judges=True, own_inputs=not command.mentions("{inputs}"), slow_compile=True
        )
        try:
            self._patterns = [re.compile(pattern) for pattern in command.fail_patterns]
        except re.error as error:
            raise InputError(f"--fail-regex {error.pattern!r}: {error}.") from None
        self._alias = self._claim_alias()

    def run(self, job: Job) -> Outcome:
        paths = {"{model}": job.model, "{inputs}": self._host.scratch.folder / "inputs.npz"}
        if not self.traits.own_inputs:
            save_npz(paths["{inputs}"], job.feeds)
        if self._alias:
            onnx.save(onnx.load(job.model), self._alias)
        argv = [
            re.sub(r"\{model\}|\{inputs\}", lambda found: str(paths[found[0]]), word)
            for word in self._command.argv
        ]
        matches: list[bool] = []

        def search(tail: bytes) -> None:
            if any(pattern.search(tail.decode(errors="replace")) for pattern in self._patterns):
                matches.append(True)

        try:
            child = Child(argv, self._host, {**os.environ, **TELEMETRY_OFF}, observe=search)
        except OSError as error:
            raise InputError(
                f"The check command {argv[0]!r} cannot be started: {error.strerror}. No shell is "
                "involved: give the program and its arguments as separate words."
            ) from None
        try:
            code = child.wait(job.compile_limit)
        except Overrun as overrun:
            return Fault("hang" if overrun.resource == "time" else "crash", "run", str(overrun))
        return self._interpret(code, bool(matches), child.output)

    def close(self) -> None:
        if self._alias:
            self._alias.unlink(missing_ok=True)
            self._host.scratch.forget(str(self._alias))

    def _interpret(self, code: int, matched: bool, output: str) -> Outcome:
        codes = self._command.fail_codes
        # A shell reports signal N as 128 + N, and people write it either way.
        code_fails = code in codes or (code < 0 and 128 - code in codes)
        if codes or self._patterns:
            if (code_fails or not codes) and (matched or not self._patterns):
                return Fault("check", "run", f"the check fails\n{output}")
            if code != 0:
                return Fault("error", "run", f"the check exits with {code}", unsupported=True)
        if code == 0:
            return Outputs([])
        # With no rule given, a script that stumbles over a candidate must not pass for the bug.
        raised = "".join(f" after {name}" for name in _EXCEPTION.findall(output)[-1:])
        return Fault("check", "run", f"the check exits with {code}{raised}\n{output}")

    def _claim_alias(self) -> Path | None:
        alias = Path(POLYGRAPHY_NAME).absolute()
        try:
            alias.touch(exist_ok=False)
        except OSError as error:
            if self._command.mentions("{model}"):
                return None
            raise InputError(
                f"{POLYGRAPHY_NAME} cannot be written here: {error.strerror}. Move that file "
                "away, or put {model} in the check command."
            ) from None
        self._host.scratch.watch(str(alias))
        return alias


def save_npz(path: Path, feeds: Mapping[str, Value]) -> None:
    """Unlike numpy.savez, this takes any name, "file" included, and never needs pickle."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in feeds.items():
            if isinstance(value, np.ndarray):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, value.astype(str) if value.dtype == object else value)
