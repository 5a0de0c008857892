"""A forked worker must serve as a new process would. The adapter is simulated."""

import contextlib
import sys

import psutil
import pytest

from reducer.errors import InputError
from reducer.workers.environment import WARM_FILLS
from reducer.workers.fork_server import ForkServer
from reducer.workers.process import Host
from reducer.workers.runner import Fault
from reducer.workers.scratch import Scratch
from reducer.workers.spec import Spec
from reducer.workers.worker import Worker
from tests.workers.test_worker import SIMULATED, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its workers")

PRELOAD = """
import ctypes, tempfile, threading
LOADED_IN = os.getpid()
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p

def preload():
    {}
"""


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(contextlib.closing(Scratch()))
        host = Host(
            scratch, fork_server=stack.enter_context(contextlib.closing(ForkServer(scratch)))
        )

        def start_worker(fill=0, preload="pass", name="ort", **options):
            (tmp_path / "simulated.py").write_text(SIMULATED + PRELOAD.format(preload))
            worker = Worker(Spec(name, tmp_path / "simulated.py"), host, fill, **options)
            return stack.enter_context(contextlib.closing(worker))

        start_worker.close = stack.close
        yield start_worker


def value(worker, expression):
    return run(worker, f"feeds['x'] = {expression}").runs[0]["x"].item()


def is_forked(worker):
    return value(worker, "LOADED_IN != os.getpid()")


def test_only_our_own_adapters_are_forked_and_never_for_a_fresh_trial(start):
    assert is_forked(start())
    assert not is_forked(start(fresh=True))
    assert not is_forked(start(name="theirs.py"))


def test_the_workers_that_take_turns_come_from_separate_programs(start, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    workers = [start(fill) for fill in (0, *WARM_FILLS)]
    seeds = [value(each, "hash('drawn when an interpreter starts')") for each in workers]
    assert seeds[0] == seeds[1] and len(set(seeds)) == len(WARM_FILLS)


@pytest.mark.parametrize("size", [48, 5000])
def test_each_fork_fills_new_memory_with_its_own_byte(start, size):
    reused = f"libc.free(ctypes.c_void_p(libc.malloc({size}))), libc.malloc({size})"
    for fill in (165, 60):
        assert value(start(fill), f"ctypes.string_at(({reused})[1], {size})[30]") == 255 - fill


def test_each_fork_has_its_own_temporary_folder(start):
    early = "tempfile.gettempdir()"
    assert len({value(start(preload=early), early) for _ in range(2)}) == 2


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("os.abort()", Fault("crash", "run", "", signal=6)),
        ("os._exit(3)", Fault("crash", "run", "the process ended with exit code 3")),
        ("time.sleep(600)", Fault("hang", "run", "no answer within 0.1 s")),
    ],
)
def test_a_forks_end_is_told_and_it_gets_a_successor(start, code, expected):
    worker = start()
    assert run(worker, code, limit=0.1 if "sleep" in code else 60) == expected
    assert is_forked(worker)


@pytest.mark.parametrize(
    "preload", ["threading.Thread(target=time.sleep, args=[600]).start()", "os.abort()"]
)
def test_a_server_that_cannot_be_forked_is_done_without(start, preload):
    assert not is_forked(start(preload=preload))


def test_a_server_that_is_killed_is_done_without(start):
    worker = start()
    psutil.Process(value(worker, "LOADED_IN")).kill()
    assert run(worker, "time.sleep(0.5)").runs, "the worker itself is still sound"
    assert run(worker, "os.abort()").kind == "crash"
    assert not is_forked(worker)


def test_a_missing_backend_is_reported_by_its_worker(start):
    worker = start(preload="import absent_sdk\ndef version(options): preload()")
    with pytest.raises(InputError, match="No module named 'absent_sdk'"):
        _ = worker.traits


def test_not_even_a_zombie_is_left(start):
    worker = start()
    pids = [value(worker, each) for each in ("os.getpid()", "LOADED_IN")]
    start(fill=165)  # its server is still importing
    start.close()
    assert not any(map(psutil.pid_exists, pids))
