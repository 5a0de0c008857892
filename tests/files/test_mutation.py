import subprocess
import sys

import pytest


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's resource limits")
def test_damaged_files_give_a_result_or_a_refusal(pytestconfig):
    command = [sys.executable, "-m", "tests.files.mutate", "60"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
