"""On a real `dask scheduler` with two workers, which listen on the loopback interface alone."""

import contextlib
import io
import json
import os
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from onnx import helper, numpy_helper

from reducer.errors import InputError
from reducer.triage import cluster
from reducer.triage.job import JobFailed
from reducer.triage.subjects import find_subjects
from tests.triage.campaigns import (
    ROOT,
    finish,
    healthy,
    members,
    names,
    raising,
    save,
    simulated_spec,
    start,
    table_in,
    wait_until,
    wrong,
    zips_under,
)

# Even without a dashboard, Dask serves HTTP at that address.
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
OPTIONS = {"backend": "ort", "reference": "ort:opt=none"}


@pytest.fixture
def dask(tmp_path):
    """(address, scheduler, workers). Only the workers can import this package."""
    pytest.importorskip("distributed")
    with contextlib.ExitStack() as stack:

        def launch(name, *arguments, path=()):
            (home := tmp_path / name).mkdir()
            path = os.pathsep.join([*path, *filter(None, [os.environ.get("PYTHONPATH")])])
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *LOOPBACK],
                cwd=home,
                env={**os.environ, "TMPDIR": str(home), "PYTHONPATH": path},
                stderr=stack.enter_context((home / "log").open("w")),
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        file = tmp_path / "scheduler.json"
        scheduler = launch("scheduler", "scheduler", "--port", "0", "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().endswith("}"), scheduler)
        address = json.loads(file.read_text())["address"]
        worker = ("worker", address, "--nthreads", "1", "--no-nanny")
        yield address, scheduler, [launch(f"worker-{n}", *worker, path=[str(ROOT)]) for n in "ab"]


def save_with_external_data(path):
    model = healthy()
    model.graph.initializer.append(numpy_helper.from_array(np.ones((2, 4), "f"), "w"))
    model.graph.node[1].CopyFrom(helper.make_node("Add", ["t0", "w"], ["t1"], "n1"))
    onnx.save(model, path, save_as_external_data=True, location="w.data", size_threshold=0)


@pytest.mark.slow
def test_a_campaign_survives_a_worker_but_not_the_scheduler(dask, tmp_path):
    address, scheduler, workers = dask
    models = {"1.onnx": raising(), "2.onnx": healthy(2, "stalling"), "3\udcff.onnx": wrong()}
    top, out = save(tmp_path / "models", models | {"4.onnx": raising(4)}), tmp_path / "out"
    save_with_external_data(top / "5.onnx")
    np.savez(top / "5.npz", x=np.ones((2, 4), "f"))
    (top / "6.onnx").write_text("no model")
    command = top, "--backend", simulated_spec(tmp_path), "-o", out, "--scheduler", address

    run = start(*command)
    try:
        wait_until((tmp_path / "stalled").exists, run)
        stalled, adapter = (tmp_path / "stalled").read_text().split(" ", 1)
        ancestors = {each.pid for each in psutil.Process(int(stalled)).parents()}
        next(each for each in workers if each.pid in ancestors).kill()
    finally:
        ended = finish(run)
    assert ended.returncode == 0, ended.stderr
    assert Path(adapter).relative_to(tmp_path).parts[0].startswith("worker-")  # it is a copy
    table = table_in(out)
    assert members(table) == {"bug-001": {"1.onnx", "4.onnx"}, "bug-002": {"3\udcff.onnx"}}
    assert names(table, "agrees") == ["2.onnx", "5.onnx"]
    assert table["agrees"][1]["detail"] == "Inputs: 5.npz."
    assert names(table, "unreadable") == ["6.onnx"]
    assert zips_under(out) == ["bug-001.zip", "bug-002.zip"]

    (tmp_path / "stalled").unlink()
    save(top, {"7.onnx": healthy(3, "stalling")})
    run = start(*command)
    try:
        wait_until((tmp_path / "stalled").exists, run)
        scheduler.kill()
    finally:
        ended = finish(run)
    assert ended.returncode == 2 and "is gone" in ended.stderr
    assert names(table_in(out), "pending") == ["7.onnx"]
    assert members(table_in(out)) == members(table)


def test_missing_dask_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"pip install 'onnx-reduce\[dask\]'"):
        cluster.ClusterJobs(OPTIONS, None, "tcp://127.0.0.1:0", print)


@pytest.mark.slow
def test_an_unreachable_scheduler_is_explained(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.5)
    with socket.socket() as deaf, pytest.raises(InputError, match="No Dask scheduler answers"):
        deaf.bind(("127.0.0.1", 0))
        cluster.ClusterJobs(OPTIONS, None, f"tcp://127.0.0.1:{deaf.getsockname()[1]}", print)


def test_an_answer_cannot_write_outside_its_entry(tmp_path):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("../escaped", "")
    jobs = object.__new__(cluster.ClusterJobs)
    jobs._call = lambda *request: packed.getvalue()
    (subject,) = find_subjects(save(tmp_path / "models", {"m.onnx": healthy()}), tmp_path / "out")
    (tmp_path / "entry").mkdir()
    with pytest.raises(JobFailed, match="points outside"):
        jobs.run(subject, tmp_path / "entry")
    assert not (tmp_path / "escaped").exists()
