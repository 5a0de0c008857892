"""Small campaigns for a simulated backend, and the command that triages them."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import onnx

from tests import graphs, simulated_backend
from tests.cli.command import call_main

ROOT = Path(__file__).parents[2]
PATIENCE = 180
FAULTS = "when=Sin>Tanh,when2=Cos,fault2=error"
# Appended to the simulated backend. A node's name says what befalls the job that compiles it.
_MISHAPS = """
_compile = compile


def compile(model, options):
    import pathlib, signal

    names = {node.name for node in onnx.load(model).graph.node}
    signs = pathlib.Path(options["signs"])
    if "fatal" in names and not (signs / "spare").exists():
        os.kill(os.getppid(), signal.SIGKILL)
    if "stalling" in names and not (signs / "stalled").exists():
        (signs / "note").write_text(f"{os.getpid()} {__file__}")
        (signs / "note").rename(signs / "stalled")
        time.sleep(3600)
    with open(signs / "compiled", "a") as log:
        print(os.getpid(), file=log)
    return _compile(model, options)
"""


def simulated_spec(folder):
    adapter = folder / "simulated.py"
    adapter.write_text(Path(simulated_backend.__file__).read_text() + _MISHAPS)
    return f"{adapter}:{FAULTS},signs={folder}"


def compiling_processes(folder):
    """A process id for each compile so far."""
    log = folder / "compiled"
    return log.read_text().split() if log.exists() else []


def wrong(length=4):
    return graphs.chain(length, {1: "Sin", 2: "Tanh"})


def raising(length=3):
    return graphs.chain(length, {1: "Cos"})


def healthy(length=2, first_node="n0"):
    model = graphs.chain(length)
    model.graph.node[0].name = first_node
    return model


def save(folder, models):
    for name, model in models.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        onnx.save(model, folder / name)
    return folder


def start(*arguments):
    return subprocess.Popen(
        [sys.executable, "-m", "reducer", "triage", *map(os.fspath, arguments)],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    try:
        out, err = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def triage(*arguments):
    return call_main(["triage", *arguments], ROOT)


def wait_until(condition, process=None):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.05)


def table_in(out):
    return json.loads((out / "triage.json").read_bytes())


def members(table):
    return {bug["name"]: {each["model"] for each in bug["members"]} for bug in table["bugs"]}


def names(table, status):
    return [each["model"] for each in table[status]]


def zips_under(out):
    return sorted(path.relative_to(out).as_posix() for path in out.rglob("*.zip"))
