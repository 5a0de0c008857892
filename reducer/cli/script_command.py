"""The command that runs a result's repro.py on this machine, as the search ran the backend."""

import os
import shutil
import sys

from reducer.cli.arguments import PROGRAM, without_secrets
from reducer.commands.result import Result
from reducer.commands.settings import BackendChoice
from reducer.report.reproducer import script_arguments
from reducer.workers.spec import parse_spec


def script_command(backend: BackendChoice | None, result: Result) -> list[str]:
    """`backend` is None where the user named none. It holds no value of a variable."""
    if "adapter.py" not in result.typed.files or callable(backend):
        return []
    spec, script = parse_spec(backend or result.typed.backend), str(result.folder / "repro.py")
    if spec.via and backend:  # the script cannot run here
        folder = os.path.join(os.curdir, result.folder)
        return without_secrets([PROGRAM, "check", folder, "--backend", os.fspath(backend)])
    python = spec.python or sys.executable
    if shutil.which("python") == python:
        python = "python"
    elif python.startswith(os.path.join(os.getcwd(), "")):
        python = os.path.join(os.curdir, os.path.relpath(python))
    return [python, "./" * script.startswith("-") + script, *script_arguments(spec)]
