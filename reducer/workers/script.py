"""Runs a script in a new process of a backend's interpreter."""

import sys
from collections.abc import Sequence

from reducer.workers.environment import TEMPORARY_FOLDER_VARIABLES, backend_environment
from reducer.workers.process import Child, Host
from reducer.workers.spec import Spec


def start_script(spec: Spec, host: Host, argv: Sequence[str]) -> Child:
    home = host.scratch.new_path("script")
    home.mkdir()
    env = backend_environment(spec) | dict.fromkeys(TEMPORARY_FOLDER_VARIABLES, str(home))
    return Child([spec.python or sys.executable, *argv], host, env, home)
