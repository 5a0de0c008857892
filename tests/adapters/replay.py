"""A simulated compiler, which repeats a recorded run of the real one whatever it is asked."""

import shlex
import sys
from pathlib import Path

import onnx
import pytest

RECORDINGS = Path(__file__).parent / "recordings"


def simulated_program(folder: Path, script: str) -> dict[str, str]:
    """The options that make an adapter run this shell script."""
    if sys.platform == "win32":
        pytest.skip("simulated programs are shell scripts")
    program = folder / "simulated"
    program.write_text(f"#!/bin/sh\nulimit -c 0\n{script}\n")
    program.chmod(0o755)
    return {"bin": str(program)}


def replay(name: str, folder: Path) -> tuple[str, dict[str, str]]:
    """A recording's model, and the options that replay it."""
    recording = RECORDINGS / name
    quoted = shlex.quote(str(recording))
    code = int((recording / "returncode.txt").read_text())
    lines = [f"cp {quoted}/{dump.name} ." for dump in recording.glob("output_dump_*")]
    lines += [f"cat {quoted}/stdout.txt", f"cat {quoted}/stderr.txt >&2"]
    lines.append(f"kill {code} $$" if code < 0 else f"exit {code}")
    return str(recording / "model.onnx"), simulated_program(folder, "\n".join(lines))


def identity(error: BaseException) -> str:
    """The line that identifies a failure."""
    return str(getattr(error, "stderr", error)).partition("\n")[0]


def save_model(graph: str, opset: int) -> str:
    """Write a graph in ONNX's text syntax to the current folder."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g {graph}')
    onnx.save(model, "model.onnx")
    return str(Path("model.onnx").resolve())
