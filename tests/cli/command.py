"""Runs the real command in a process of its own, on a model with a simulated fault."""

import contextlib
import io
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import psutil

from reducer.cli.main import main
from tests import graphs

ROOT = Path(__file__).parents[2]
SIMULATED = ROOT / "tests" / "simulated_backend.py"
PROGRAM = (sys.executable, "-m", "reducer")
FAILS_WITH_TANH = ("--check", "sh", "-c", '! grep -q Tanh "$0"', "{model}")
"""Where the backend is not the point: it starts no interpreter."""
PATIENCE = 120  # seconds; only so that a broken test ends


@dataclass
class Place:
    """A working directory with a model, its inputs, and a folder for temporary files."""

    path: Path
    backend: str = ""
    env: dict = field(init=False)

    def __post_init__(self):
        (self.path / "tmp").mkdir(parents=True)
        self.env = {**os.environ, "PYTHONPATH": str(ROOT), "TMPDIR": str(self.path / "tmp")}
        for name in ("NO_COLOR", "COLUMNS", "LINES", "FORCE_COLOR"):
            self.env.pop(name, None)

    def holding(self, model, fault=""):
        onnx.save(model, self.path / "m.onnx")
        np.savez(self.path / "in.npz", **graphs.random_feeds(model))
        self.backend = fault and f"{SIMULATED}:log={self.path / 'compiled.log'},{fault}"
        return self

    def arguments(self, *more):
        backend = ["--backend", self.backend] if self.backend else []
        return ["m.onnx", "--inputs", "in.npz", *backend, *more]

    def start(self, *argv, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = {"cwd": self.path, "env": self.env, "encoding": "utf-8", **pipes, **options}
        return subprocess.Popen([*PROGRAM, *argv], **options)

    def run(self, *argv, stdin="", **options):
        return finish(self.start(*argv, **options), stdin)

    def reduce(self, *more, **options):
        return self.run(*self.arguments(*more), **options)

    def call(self, *argv, stdin=""):
        """Like `run`, where the process and its environment are not the point."""
        return call_main(argv, self.path, stdin)

    def call_reduce(self, *more, stdin=""):
        return self.call(*self.arguments(*more), stdin=stdin)

    @property
    def folder(self):
        return self.path / "m-reduced"

    @property
    def record(self):
        return json.loads((self.folder / "result.json").read_text())

    @property
    def node_names(self):
        return [node["name"] for node in self.record["nodes"]]

    @property
    def compiled(self):
        """The hash of each model that the simulated backend was given."""
        log = self.path / "compiled.log"
        return log.read_text().split() if log.exists() else []

    def leftovers(self):
        """Temporary files, and processes that were started for a run here."""
        found = list((self.path / "tmp").iterdir())
        for process in psutil.process_iter(["environ"]):
            if (process.info["environ"] or {}).get("TMPDIR", "").startswith(self.env["TMPDIR"]):
                found.append(process)
        return found


def call_main(argv, cwd, stdin=""):
    """The command within this process, which saves its imports and those of its workers."""
    argv = [os.fspath(each) for each in argv]
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8") for _ in range(2))
    streams = mock.patch.multiple(sys, stdin=io.StringIO(stdin), stdout=out, stderr=err)
    with contextlib.chdir(cwd), streams:
        code = main(argv)
    said = (each.detach().getvalue().decode() for each in (out, err))
    return subprocess.CompletedProcess(argv, code, *said)


def finish(process, stdin=""):
    try:
        out, err = process.communicate(stdin, timeout=PATIENCE)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def events(output):
    return [json.loads(line) for line in output.splitlines()]


def small_chain():
    """Its Sin at n17 and Tanh at n18 are there for a simulated fault to key on."""
    return graphs.chain(30, {17: "Sin", 18: "Tanh"})
