"""A command line that reads the file {model} and writes the file {output}."""

import os
import re
import shlex
import shutil
import subprocess
from typing import Any

Options = dict[str, str]

OPTIONS = {"run": "the command line", "cwd": "the directory in which it runs"}

EXCEPTION = re.compile(r"^Traceback \(most recent call last\):\n(?:[ \t].*\n)+(.+)", re.MULTILINE)


def version(options: Options) -> str:
    program = shlex.split(options["run"])[0]
    path = os.path.join(_directory(options), program) if os.path.dirname(program) else program
    if not shutil.which(path):
        raise RuntimeError(f"there is no program {program!r}. No shell is involved")
    return ""


def transform(model: Any, options: Options) -> str:
    import onnx

    paths = {"{model}": os.path.abspath("model.onnx"), "{output}": os.path.abspath("output.onnx")}
    onnx.save(model, paths["{model}"])
    argv = [
        re.sub(r"\{model\}|\{output\}", lambda found: paths[found[0]], word)
        for word in shlex.split(options["run"])
    ]
    done = subprocess.run(
        argv, cwd=_directory(options), capture_output=True, text=True, errors="replace", check=False
    )
    if done.returncode:
        said = (done.stderr or done.stdout).strip()[-20_000:]
        # Python prints the root of a chain of exceptions first. Other programs end on the reason.
        reason = EXCEPTION.findall(said)[:1] or said.splitlines()[-1:]
        raise subprocess.CalledProcessError(done.returncode, argv, "\n".join([*reason, said]))
    return paths["{output}"]


def _directory(options: Options) -> str:
    return options.get("cwd") or os.environ.get("PWD") or os.curdir
