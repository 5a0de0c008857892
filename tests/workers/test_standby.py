import contextlib
import os
import sys

import pytest

from reducer.workers.process import Host
from reducer.workers.scratch import Scratch
from reducer.workers.spec import Spec
from reducer.workers.standby import Standby

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux starts it early")

SCRIPT = """
import os, sys
print(sys.argv[1:], 'my_build' in sys.modules, os.getsid(0) == os.getpid())
print(os.sched_getscheduler(0), os.nice(0))
sys.exit(1)
"""
THREAD = "import threading, time; threading.Thread(target=time.sleep, args=[600]).start()"


@pytest.mark.parametrize("adapter", ["def preload(): import my_build", "import my_build"])
@pytest.mark.parametrize(
    ("prepared", "backend", "patience", "imported"),
    [
        (True, "", 60, True),
        (False, "", 60, False),
        (True, THREAD, 60, False),
        (True, "raise ImportError", 60, False),
        (True, "import os; os._exit(1)", 60, False),
        (True, "import time; time.sleep(600)", 0.1, False),
    ],
)
def test_a_script_ends_alike_whether_or_not_its_imports_were_done(
    tmp_path, monkeypatch, adapter, prepared, backend, patience, imported
):
    monkeypatch.setattr("reducer.workers.standby.PATIENCE_SECONDS", patience)
    (tmp_path / "my_build.py").write_text(backend)
    (tmp_path / "simulated.py").write_text(adapter)
    (tmp_path / "script.py").write_text(SCRIPT)
    env = {"PYTHONPATH": str(tmp_path), "PYTHONSAFEPATH": "1"}
    with contextlib.closing(Scratch()) as scratch:
        standby = Standby(Spec("ort", tmp_path / "simulated.py", env=env), Host(scratch))
        if prepared:
            standby.prepare()
        standby.begin([str(tmp_path / "script.py"), "a=b c"])
        child = standby.under_way()
        assert child.wait(60) == 1
        priority = f"{os.sched_getscheduler(0)} {os.nice(0)}"
        assert child.output.splitlines() == [f"['a=b c'] {imported} True", priority]
        standby.close()
