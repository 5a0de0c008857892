"""The command that runs a result's repro.py on this machine, as the search ran the backend."""

import os
import shutil
import sys
from collections.abc import Sequence

from reducer.cli.arguments import PROGRAM, without_secrets
from reducer.commands.result import Result
from reducer.commands.settings import BackendChoice, TransformChoice
from reducer.report.reproducer import script_arguments
from reducer.workers.assembly import backend_of


def script_command(
    backend: BackendChoice | None, result: Result, transforms: Sequence[TransformChoice] = ()
) -> list[str]:
    """`backend` is None where the user named none. It holds no value of a variable."""
    if "adapter.py" not in result.typed.files or callable(backend):
        return []
    named = transforms or [each.spec for each in result.typed.transforms if not each.in_backend]
    whole = backend_of(backend or result.typed.backend, named)
    spec, script = whole.specs[-1], str(result.folder / "repro.py")
    if any(each.via for each in whole.specs):  # the script cannot run here
        flags = (word for each in transforms for word in ("--transform", str(each)))
        folder = os.path.join(os.curdir, result.folder)
        runs_on = ["--backend", os.fspath(backend)] if backend else []
        return without_secrets([PROGRAM, "check", folder, *runs_on, *flags])
    python = spec.python or sys.executable
    if shutil.which("python") == python:
        python = "python"
    elif python.startswith(os.path.join(os.getcwd(), "")):
        python = os.path.join(os.curdir, os.path.relpath(python))
    return [python, "./" * script.startswith("-") + script, *script_arguments(whole)]
