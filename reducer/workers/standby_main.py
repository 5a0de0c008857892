"""A new interpreter that imports what a script will need, and then waits to be told the script.

A leaf, for Linux. It runs no model before the script does. It reads the command line in JSON, and
answers with one byte as the script begins.
"""

import contextlib
import gc
import importlib.util
import json
import os
import runpy
import sys
import threading


class Imports(threading.Thread):
    """Takes only cores that the search leaves idle. A priority, once lowered, cannot be raised
    again, so this is a thread apart from the script's."""

    def __init__(self, adapter: str) -> None:
        super().__init__(daemon=True)
        self.adapter, self.succeeded = adapter, False

    def run(self) -> None:
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        with contextlib.suppress(Exception):  # the script meets it again, and reports it
            importlib.import_module("numpy")
            # runpy would compile it anew
            spec = importlib.util.spec_from_file_location("adapter", self.adapter)
            assert spec is not None and spec.loader is not None
            spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
            getattr(module, "preload", lambda: None)()
            self.succeeded = True


def main(adapter: str) -> None:
    answer = os.dup(1)
    os.dup2(2, 1)
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    gc.disable()  # imports make no garbage
    imports = Imports(adapter)
    imports.start()
    imports.join()
    gc.freeze()
    gc.enable()
    sys.argv = json.loads(sys.stdin.readline())
    os.setsid()  # now it has children to be ended with; so far, the end of its input would do
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.write(answer, b"!")
    os.close(answer)
    # The script forks, which would lose the backend's threads.
    threads = set(map(int, os.listdir("/proc/self/task"))) - {os.getpid(), imports.native_id}
    if threads or not imports.succeeded:
        os.execv(sys.executable, [sys.executable, *sys.argv])
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as end:
        sys.stdout.flush()
        os._exit(int(end.code or 0))


if __name__ == "__main__":
    main(sys.argv[1])
