"""Whatever a backend does to its process, the next job is served."""

import contextlib
import sys
import textwrap
import types

import ml_dtypes
import numpy as np
import psutil
import pytest

from reducer.errors import InputError
from reducer.workers import wire
from reducer.workers.process import Host
from reducer.workers.runner import Fault, Job
from reducer.workers.scratch import Scratch
from reducer.workers.spec import parse_spec
from reducer.workers.worker import Worker

SIMULATED = """
import os, subprocess, sys, time

def compile(model, options):
    return options.get("do", "")

def run(code, feeds):
    exec(code)
    return list(feeds.values())
"""


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as stack:
        host = Host(stack.enter_context(contextlib.closing(Scratch())), memory_limit=400 << 20)

        def start_worker(source=SIMULATED, options=""):
            (tmp_path / "simulated.py").write_text(textwrap.dedent(source))
            spec = parse_spec(f"{tmp_path / 'simulated.py'}{options}")
            return stack.enter_context(contextlib.closing(Worker(spec, host)))

        yield start_worker


def run(worker, code="", feeds=None, limit=60):
    feeds = feeds or {"x": np.ones(2)}
    return worker.run(Job("unused", feeds, tuple(feeds), 60, limit, options={"do": code}))


def test_every_kind_of_value_makes_the_round_trip(start):
    feeds = {
        "large": np.arange(100_000.0).reshape(100, 1000).T,
        "scalar": np.array(3, np.int8),
        "empty": np.zeros((0, 2), np.float16),
        "bfloat": np.full(70_000, 1.5, ml_dtypes.bfloat16),
        "text": np.array([["é", ""]], object),
    }
    worker = start()
    (back,) = run(worker, feeds={**feeds, "list": [np.ones(1)], "none": None}).runs
    for name, value in feeds.items():
        np.testing.assert_array_equal(back[name], value, strict=True)
    assert (back["list"], back["none"]) == ([np.ones(1)], None)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("raise ValueError('no')", Fault("error", "run", "ValueError: no")),
        ("raise NotImplementedError('no')", Fault("error", "run", "no", unsupported=True)),
        ("sys.exit(1)", Fault("error", "run", "SystemExit: 1")),
        ("os.abort()", Fault("crash", "run", "", signal=6)),
        ("os._exit(3)", Fault("crash", "run", "the process ended with exit code 3")),
        (
            "subprocess.run([sys.executable, '-c', 'import os; os.abort()'], check=True)",
            Fault("crash", "run", "", signal=6),
        ),
        (
            "hoard = b'x' * (600 << 20); time.sleep(60)",
            Fault("crash", "run", "passed the memory limit of 400 MB"),
        ),
    ],
)
def test_faults_are_told_apart_and_survived(start, code, expected):
    worker = start()
    assert run(worker, code) == expected
    assert run(worker).runs[0]["x"].tolist() == [1, 1]


def test_a_flood_of_bytes_that_are_not_text_does_no_harm(start):
    flood = "[os.write(fd, b'\\xff\\x80' * 500_000) for fd in (1, 2) * 20]; sys.stdin.read()"
    assert run(start(), flood).runs[0]["x"].tolist() == [1, 1]


def test_a_hang_ends_the_whole_tree(start, tmp_path):
    worker, note = start(), tmp_path / "pid"
    sleeper = "[sys.executable, '-c', 'import time; time.sleep(600)']"
    started = f"subprocess.Popen({sleeper}, start_new_session=True)"
    code = f"open({str(note)!r}, 'w').write(str({started}.pid))"
    assert run(worker, f"{code}; time.sleep(600)", limit=1).kind == "hang"
    with contextlib.suppress(psutil.NoSuchProcess):
        stray = psutil.Process(int(note.read_text()))
        psutil.wait_procs([stray], timeout=0.5)
        assert stray.status() == psutil.STATUS_ZOMBIE
    assert run(worker).runs


def test_the_spec_sets_variables_and_telemetry_is_off(start):
    code = "feeds['x'] = [os.environ['FLAVOUR'], os.environ['ORT_DISABLE_TELEMETRY']]"
    (back,) = run(start(options=f":env.FLAVOUR=mint,python={sys.executable}"), code).runs
    assert [each.item() for each in back["x"]] == ["mint", "1"]


@pytest.mark.parametrize(
    ("source", "options", "said"),
    [
        ("def compile(model, options): ...", "", "defines no function `run`"),
        ("def (", "", "SyntaxError"),
        (SIMULATED + "OPTIONS = {'level': ''}", ":levle=1", "Did you mean 'level'"),
        (
            SIMULATED + "INSTALL = 'pip install it'\ndef version(options): import absent_sdk",
            "",
            "No module named 'absent_sdk'. To get it: pip install it",
        ),
        ("import a_sibling", "", "'a_sibling'. Install it, or .* env.PYTHONPATH=DIR"),
        (SIMULATED, ":python=/no/such/python", "cannot be started"),
    ],
)
def test_an_unusable_backend_is_refused_with_the_remedy(start, source, options, said):
    with pytest.raises(InputError, match=said):
        _ = start(source, options).traits


def job(code=""):
    return Job("unused", {"x": np.ones(2)}, ("x",), 60, 60, options={"do": code})


def test_a_posted_job_keeps_its_answer_while_the_worker_serves_another(start):
    worker = start()
    posted = worker.post(job("feeds['x'] += 1"))
    assert run(worker).runs[0]["x"].tolist() == [1, 1]
    assert worker.collect(posted).runs[0]["x"].tolist() == [2, 2]


def test_an_abandoned_job_is_not_waited_for(start):
    worker = start()
    worker.abandon(worker.post(job("time.sleep(3600)")), 0)
    assert run(worker).runs[0]["x"].tolist() == [1, 1]


def test_an_answer_that_an_interrupt_lost_is_not_made_up(start, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    worker = start()
    posted = worker.post(job())
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(wire.Connection, "poll", interrupt)
        run(worker)
    assert worker.collect(posted) is None
    assert run(worker).runs


def test_the_memory_cap_holds_for_a_job_that_nobody_is_waiting_for(start, tmp_path):
    hog, other, note = start(), start(), str(tmp_path / "pid")
    announce = f"os.symlink(f'/{{os.getpid()}}', {note!r})"
    posted = hog.post(job(f"{announce}; hoard = b'x' * (600 << 20); time.sleep(600)"))
    alive = f"not os.path.islink({note!r}) or psutil.pid_exists(int(os.readlink({note!r})[1:]))"
    assert run(other, f"import psutil\nwhile {alive}: time.sleep(0.05)").runs
    assert hog.collect(posted) == Fault("crash", "run", "passed the memory limit of 400 MB")


def test_a_worker_that_answered_before_it_was_found_too_large_is_replaced(start):
    hog, other = start(), start()
    posted = hog.post(job("sys.hoard = b'x' * (600 << 20)"))
    child = hog._channel.child
    while not child.overrun:
        run(other, "time.sleep(0.3)")
    hog.collect(posted)
    assert run(hog).runs


def test_an_interpreter_may_print_as_it_starts(start, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('Welcome to the cluster', flush=True)")
    assert run(start(options=f":env.PYTHONPATH={tmp_path}")).runs[0]["x"].tolist() == [1, 1]


def test_a_message_may_be_larger_than_the_connection_holds(start):
    feeds = {f"x{at}": np.arange(5000.0) for at in range(30)}
    assert run(start(), feeds=feeds).runs[0]["x29"][-1] == 4999


RUNS_RELU = """
import os, sys

def compile(model, options):
    exec(getattr(sys, "from_now_on", ""))
    return options.get("do", "")

def run(code, feeds):
    exec(code)
    return [feeds["x"].clip(0) * getattr(sys, "gain", 1)]
"""


def process_of(worker):
    return run(worker, "feeds['x'] = feeds['x'] * os.getpid()").runs[0]["x"][0]


@pytest.mark.parametrize(
    "damage", ["sys.from_now_on = '1 / 0'", "sys.from_now_on = 'os.abort()'", "sys.gain = 0"]
)
def test_a_process_that_an_error_left_broken_is_replaced(start, damage):
    worker = start(RUNS_RELU)
    assert run(worker, f"{damage}; raise RuntimeError('device lost')").message == "device lost"
    assert run(worker).runs[0]["x"].tolist() == [1, 1]


def test_a_process_that_still_works_after_an_error_is_kept(start):
    worker = start(RUNS_RELU)
    before = process_of(worker)
    assert run(worker, "raise RuntimeError('bad shape')").kind == "error"
    assert process_of(worker) == before


LIMITED = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10)); "


@pytest.mark.skipif(sys.platform == "win32", reason="it has no limit on a file's size")
@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("raise RuntimeError('link failed\\nld: No space left on device')", "No space"),
        ("import errno; print(os.strerror(errno.EDQUOT)); os.abort()", "quota"),
        (LIMITED + "open('cache', 'wb', 0).writelines([bytes(10)] * 2)", "File too large"),
        (
            LIMITED + "subprocess.run('exec head -c99 /dev/zero >f', shell=True, check=True)",
            "large",
        ),
    ],
)
def test_a_file_that_the_backend_cannot_write_is_no_verdict(start, code, said):
    with pytest.raises(OSError, match=said):
        run(start(), code)


def test_any_fault_on_a_full_disk_is_no_verdict(start, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: types.SimpleNamespace(free=0))
    with pytest.raises(OSError, match="No space"):
        run(start(), "raise RuntimeError('could not serialize the engine')")
