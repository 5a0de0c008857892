import contextlib
import sys

import pytest

from reducer.backends.process import Host
from reducer.backends.scratch import Scratch
from reducer.backends.spec import Spec
from reducer.backends.standby import Standby

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux starts it early")

SCRIPT = """
import os, sys
print(sys.argv[1:], 'my_build' in sys.modules, os.getsid(0) == os.getpid())
sys.exit(1)
"""
THREAD = "import threading, time; threading.Thread(target=time.sleep, args=[600]).start()"


@pytest.mark.parametrize(
    ("prepared", "backend", "imported"),
    [(True, "", True), (False, "", False), (True, THREAD, False)],
)
def test_a_script_ends_alike_whether_or_not_its_imports_were_done(
    tmp_path, prepared, backend, imported
):
    (tmp_path / "my_build.py").write_text(backend)
    (tmp_path / "simulated.py").write_text("def preload(): import my_build")
    (tmp_path / "script.py").write_text(SCRIPT)
    env = {"PYTHONPATH": str(tmp_path), "PYTHONSAFEPATH": "1"}
    with contextlib.closing(Scratch()) as scratch:
        standby = Standby(Spec("ort", tmp_path / "simulated.py", env=env), Host(scratch))
        if prepared:
            standby.prepare()
        child = standby.run([str(tmp_path / "script.py"), "a=b c"])
        assert child.wait(60) == 1
        assert child.output.strip() == f"['a=b c'] {imported} True"
