"""Runs a script in a new process of a backend's interpreter."""

import sys
from collections.abc import Sequence
from pathlib import Path

from reducer.workers.environment import TEMPORARY_FOLDER_VARIABLES, backend_environment
from reducer.workers.process import Child, Host
from reducer.workers.remote.processes import RemoteScript
from reducer.workers.spec import Spec

Script = Child | RemoteScript


def start_script(spec: Spec, host: Host, argv: Sequence[str | Path]) -> Script:
    """Of our files, it can count only on the folder of each `Path` in `argv`."""
    if spec.via:
        return RemoteScript(spec, host, argv)
    home = host.scratch.new_path("script")
    home.mkdir()
    env = backend_environment(spec) | dict.fromkeys(TEMPORARY_FOLDER_VARIABLES, str(home))
    return Child([spec.python or sys.executable, *map(str, argv)], host, env, home)
