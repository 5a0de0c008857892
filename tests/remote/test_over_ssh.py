"""Through a real ssh connection, a reduction ends at the very bytes that it ends at here."""

import contextlib
import shlex
import subprocess
import sys
import zipfile

import pytest

from reducer.errors import InputError
from reducer.workers.process import Host
from reducer.workers.scratch import Scratch
from reducer.workers.spec import parse_spec
from reducer.workers.worker import Worker
from tests import graphs
from tests.cli.command import ROOT, Place, finish
from tests.remote.sshd import ALIAS, HOST_NAME, serving

pytestmark = pytest.mark.slow

SIMULATED = """
import os, platform, sys, time

def version(options):
    return f"built on {platform.node()}"

def compile(model, options):
    with open(model, "rb") as file:
        data = file.read()
    if b"Tanh" in data and options["fault"] == "crash":
        print(f"lower.cpp: Assertion `rank' failed, on {platform.node()}.", file=sys.stderr)
        os.abort()
    while b"Tanh" in data:
        time.sleep(1)
    import onnxruntime
    return onnxruntime.InferenceSession(data)

def run(compiled, feeds):
    return compiled.run(None, feeds)
"""


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return tmp_path_factory.mktemp("ours")


@pytest.fixture(scope="module")
def far(tmp_path_factory, ours):
    hidden = [ours, *(ROOT / name for name in ("reducer", "samples", "tests"))]
    with serving(tmp_path_factory.mktemp("far"), hidden) as side:
        yield side


def test_the_far_side_sees_none_of_our_files(far, ours):
    (ours / "note").touch()
    looks = shlex.quote(f"find {ours} {ROOT / 'reducer'} -type f; hostname")
    seen = subprocess.check_output(f"{far.via} sh -c {shlex.quote(looks)}", shell=True, text=True)
    assert seen.splitlines()[1:] == [HOST_NAME]


def test_a_terminal_is_refused(far):
    spec = parse_spec(f"ort:via={far.via} -tt,python={sys.executable}")
    with contextlib.closing(Scratch()) as scratch, pytest.raises(InputError, match="Leave out -t"):
        Worker(spec, Host(scratch))


def given_away(far, place):
    with zipfile.ZipFile(f"{place.folder}.zip") as archive:
        shared = b"".join(map(archive.read, archive.namelist())).decode(errors="replace")
    return [each for each in (ALIAS, HOST_NAME, str(far.folder), "127.0.0.1") if each in shared]


def reduce_both_ways(far, folder, backend, *arguments):
    """Returns the two places, having compared the files."""
    here, there = Place(folder / "here"), Place(folder / "there")
    specs = backend, f"{backend},via={far.via},python={sys.executable}"
    runs = [
        place.start(*arguments, "--backend", spec, "-j", "1", "-o", place.folder)
        for place, spec in zip((here, there), specs, strict=True)
    ]
    for done in list(map(finish, runs)):
        assert done.returncode == 0, done.stderr
    for path in [here.folder / "model.onnx", *here.folder.glob("test_data_set_0/*")]:
        assert (there.folder / path.relative_to(here.folder)).read_bytes() == path.read_bytes()
    assert there.record["verified"] and not there.record["reader_must_supply"], "repro.py ran"
    assert not far.leftovers() and not there.leftovers()
    assert not given_away(far, there)
    return here, there


def test_a_real_mismatch_with_its_cause(far, ours):
    model = ROOT / "samples" / "ort-relu-clip" / "model.onnx"
    here, there = reduce_both_ways(far, ours / "mismatch", "ort:opt=all", model)
    assert there.record["kind"] == "mismatch" and there.record["nodes_after"] == 2
    assert there.record["cause"]["passes"] == ["FuseReluClip"]
    assert there.record["backend_files"] == here.record["backend_files"]
    assert (there.folder / "snippet.py").read_text() == (here.folder / "snippet.py").read_text()
    again = there.run("check", there.folder)
    assert again.returncode == 2 and "and via=" in again.stderr, "it must not run here instead"


TOOL = """
import platform

def version(options):
    return f"built on {platform.node()}"

def transform(model):
    for node in model.graph.node:
        node.op_type = node.op_type.replace("Tanh", "Cos")
    return model
"""


def test_a_transform_over_there_with_its_runtime_here(far, ours):
    place = Place(ours / "transform").holding(graphs.chain(2, {1: "Tanh"}))
    (place.path / "tool.py").write_text(TOOL)
    tool = f"tool.py:via={far.via},python={sys.executable}"
    done = place.reduce("--transform", tool, "--passes", "grow,delete", "-j", "1")
    assert done.returncode == 0 and "onnx-reduce check" in done.stdout, done.stderr
    assert place.node_names == ["n1"] and not place.record["reader_must_supply"]
    assert not given_away(far, place)


@pytest.mark.parametrize(("fault", "limit"), [("crash", "60"), ("hang", "2")])
def test_a_crash_and_a_hang(far, ours, fault, limit):
    inputs = Place(ours / fault).holding(graphs.chain(4, {2: "Tanh"})).path
    (inputs / "simulated.py").write_text(SIMULATED)
    here, there = reduce_both_ways(
        *(far, inputs, f"{inputs / 'simulated.py'}:fault={fault}", inputs / "m.onnx"),
        *("--inputs", inputs / "in.npz", "--timeout", limit, "--passes", "grow,delete"),
    )
    assert there.record["kind"] == fault and there.node_names == ["n2"]
    assert there.record["fault"]["summary"] == here.record["fault"]["summary"]
    assert there.record["versions"]["backend"] == "built on <host>"
