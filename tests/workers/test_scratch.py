import sys

import pytest

from reducer.workers import scratch as scratch_module
from reducer.workers.scratch import Scratch

SLEEPER = [sys.executable, "-c", "import time; time.sleep(600)"]


def test_closing_clears_what_is_watched_and_nothing_else(tmp_path):
    scratch, watched, forgotten = Scratch(), tmp_path / "watched", tmp_path / "forgotten"
    child = scratch.spawn(SLEEPER)
    for path in (watched, forgotten):
        path.touch()
        scratch.watch(str(path))
    scratch.forget(str(forgotten))
    scratch.close()
    assert child.returncode is not None
    assert [path.exists() for path in (scratch.folder, watched, forgotten)] == [False, False, True]


def test_the_janitor_finishes_a_closing_that_is_interrupted(monkeypatch):
    def interrupted(entries):
        raise KeyboardInterrupt

    monkeypatch.setattr(scratch_module, "clear", interrupted)
    scratch = Scratch()
    child = scratch.spawn(SLEEPER)
    with pytest.raises(KeyboardInterrupt):
        scratch.close()
    assert child.wait(60) != 0
    assert not scratch.folder.exists()
