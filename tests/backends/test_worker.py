"""Whatever a backend does to its process, the next job is served."""

import contextlib
import sys
import textwrap

import ml_dtypes
import numpy as np
import psutil
import pytest

from reducer.backends.process import Host
from reducer.backends.runner import Fault, Job
from reducer.backends.scratch import Scratch
from reducer.backends.spec import parse_spec
from reducer.backends.worker import Worker
from reducer.errors import InputError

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
