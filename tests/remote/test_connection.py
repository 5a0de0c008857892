"""What happens to the connection is never a verdict, and what happens over there always is."""

import contextlib
import io
import os
import pickle
import shlex
import sys
import zlib
from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx
import psutil
import pytest
from onnx import helper, numpy_helper

from reducer.commands.inherited import inherit
from reducer.commands.settings import Settings
from reducer.errors import FarSideError, InputError
from reducer.graph import save
from reducer.workers.model_file import model_file
from reducer.workers.process import Host
from reducer.workers.remote import link, stream
from reducer.workers.runner import Fault, Job
from reducer.workers.scratch import Scratch
from reducer.workers.script import start_script
from reducer.workers.spec import default_reference, parse_spec
from reducer.workers.transform_adapter import TARGET
from reducer.workers.worker import Arrays, Worker
from tests import graphs
from tests.cli.command import ROOT, wait_until

slow = pytest.mark.slow
SIMULATED = """
import hashlib, os, pathlib, subprocess, sys, time

def compile(model, options):
    return options.get("do", ""), pathlib.Path(model)

def run(compiled, feeds):
    code, model = compiled
    exec(code)
    return list(feeds.values())

def command_line(model, feeds, expected, options):
    return {"files": {"m": pathlib.Path(model).read_bytes(), "x": feeds["x"].tobytes()}}
"""


class Network:
    def __init__(self, folder, stack):
        self.folder, self.far_tmp, self.close = folder, folder / "far", stack.close
        self.far_tmp.mkdir()
        self.host = Host(stack.enter_context(contextlib.closing(Scratch())), 400 << 20)
        relay = [sys.executable, "-I", "-S", str(ROOT / "tests/remote/relay.py"), str(folder)]
        via = shlex.join([*relay, "env", "-i", f"TMPDIR={self.far_tmp}"])
        (folder / "simulated.py").write_text(SIMULATED)
        self.spec = parse_spec(f"{folder}/simulated.py:via={via},python={sys.executable},env.A=b")
        (folder / "empty.onnx").touch()

    def worker(self, fill=0):
        return Worker(self.spec, self.host, fill)

    def job(self, code="", feeds=None, limit=60):
        feeds = feeds or {"x": np.ones(2)}
        return Job(self.folder / "empty.onnx", feeds, tuple(feeds), 60, limit, options={"do": code})

    def meets(self, trouble):
        """Code with which a run brings it about, if it is the first such run."""
        mark, done = str(self.folder / trouble), str(self.folder / f"{trouble}-done")
        return f"os.path.exists({done!r}) or (open({done!r}, 'w'), open({mark!r}, 'w'))"

    @property
    def sent(self):
        return (self.folder / "sent").stat().st_size

    def leftovers(self):
        ours = (each.info["environ"] or {} for each in psutil.process_iter(["environ"]))
        there = [env for env in ours if env.get("TMPDIR", "").startswith(str(self.far_tmp))]
        return [*self.far_tmp.iterdir(), *there]


@pytest.fixture
def network(tmp_path):
    with contextlib.ExitStack() as stack:
        yield (made := Network(tmp_path, stack))
    wait_until(lambda: not made.leftovers())


@slow
def test_values_hooks_variables_and_heap_fills_get_there(network, monkeypatch):
    monkeypatch.setenv("OUR_TOKEN", "stays here")
    feeds = {
        "large": np.arange(100_000.0).reshape(100, 1000).T,
        "scalar": np.array(np.nan, np.float32),
        "bfloat": np.full(70_000, 1.5, ml_dtypes.bfloat16),
        "text": np.array([["é\udcff", ""]], object),
    }
    worker = network.worker(fill=165)
    (back,) = worker.run(network.job("", {**feeds, "list": [np.ones(1)], "none": None})).runs
    for name, value in feeds.items():
        np.testing.assert_array_equal(back[name], value, strict=True)
    assert (back["list"], back["none"]) == ([np.ones(1)], None)
    asks = "feeds['x'] = [os.environ.get(n, '') for n in ('A', 'MALLOC_PERTURB_', 'OUR_TOKEN')]"
    assert worker.run(network.job(asks)).runs[0]["x"] == ["b", "165", ""]
    assert b"stays here" not in (network.folder / "sent").read_bytes()
    onnx.save(graphs.chain(2), model := network.folder / "chain.onnx")
    made = worker.call("command_line", model, Arrays(x=feeds["large"]), None, {})
    assert made == {"files": {"m": model.read_bytes(), "x": feeds["large"].tobytes()}}


@slow
def test_faults_over_there_are_faults_and_leave_nothing(network):
    worker = network.worker()
    daemon = "subprocess.Popen(['/bin/sleep', '600'], start_new_session=True)"
    for code, limit, expected in [
        ("raise ValueError('no')", 60, Fault("error", "run", "ValueError: no")),
        ("print('fatal: rank'); os.abort()", 60, Fault("crash", "run", "fatal: rank", signal=6)),
        (f"{daemon}; os.kill(os.getpid(), 9)", 60, Fault("crash", "run", "", signal=9)),
        (f"{daemon}; time.sleep(600)", 0.3, Fault("hang", "run", "no answer within 0.3 s")),
        (
            "hoard = b'x' * (450 << 20); time.sleep(60)",
            60,
            Fault("crash", "run", "passed the memory limit of 400 MB"),
        ),
    ]:
        assert worker.run(network.job(code, limit=limit)) == expected
    with pytest.raises(FarSideError, match=r"No space left.*TMPDIR"):
        worker.run(network.job("raise OSError('No space left on device')"))
    network.worker().post(network.job("time.sleep(600)"))
    network.close()
    assert not list(network.far_tmp.iterdir())


@slow
def test_trouble_on_the_way_is_retried(network, monkeypatch):
    worker = network.worker()
    assert worker.run(network.job(network.meets("slow"), limit=1)).runs, "that is no hang"
    for trouble in ("cut", "garble"):
        assert worker.run(network.job(network.meets(trouble))).runs[0]["x"].tolist() == [1, 1]
        assert not (network.folder / trouble).exists()
    monkeypatch.setattr(stream, "KEEPALIVE_SECONDS", 0.15)
    assert worker.run(network.job(network.meets("stall"), limit=1)).runs


@slow
def test_a_machine_that_goes_down_is_no_crash(network):
    """Its worker is ended a moment before the rest."""
    once = str(network.folder / "once")
    ends = "subprocess.Popen(f'kill {os.getpid()}; sleep 0.1; kill -9 {os.getppid()}', shell=True)"
    code = f"if not os.path.exists({once!r}): open({once!r}, 'w'); {ends}; time.sleep(60)"
    assert network.worker().run(network.job(code)).runs


@slow
def test_a_posted_job_is_lost_with_its_connection_and_a_lost_machine_is_an_error(
    network, monkeypatch
):
    monkeypatch.setattr(link, "PAUSES", (0, 0))
    worker, other = network.worker(), network.worker()
    posted = worker.post(network.job("time.sleep(600)"))
    assert other.run(network.job(network.meets("cut"))).runs
    assert worker.collect(posted) is None
    for name in ("down", "cut"):
        (network.folder / name).touch()
    with pytest.raises(FarSideError, match=r"(?s)3 times in a row.*No route to host"):
        other.run(network.job())


@slow
def test_a_tensor_is_sent_once_wherever_it_stands(network, tmp_path):
    weights = np.random.default_rng(0).random((3, 200_000), np.float32)
    constants = [numpy_helper.from_array(each, f"w{at}") for at, each in enumerate(weights)]

    def case_of(*chosen):
        node = helper.make_node("Sum", [each.name for each in chosen], ["y"])
        case = graphs.make_case(graphs.make_model([node], [], ["y"], chosen), tmp_path / "store")
        model = case.copy_model()
        list(map(case.store.take_over, model.graph.initializer))
        return case.with_model(model)

    worker, large = network.worker(), case_of(*constants)
    assert worker.traits.machine is not None
    before = network.sent
    reads = "import onnx; w = onnx.load(model).graph.initializer[0]; feeds['x'] = feeds['x'] - "
    job = network.job(reads + "onnx.numpy_helper.to_array(w)", {"x": weights[0]})
    for case in (large, case_of(constants[0]), large):  # beside the model, and inside it
        with model_file(case) as path:
            assert not worker.run(replace(job, model=path)).runs[0]["x"].any()
    (folder := tmp_path / "result").mkdir()
    save.save_model(large, folder / "whole.onnx")
    save.save_model(large, folder / "apart.onnx", single_file_bytes=0)
    lists = "import sys, pathlib, zlib; here = pathlib.Path(sys.argv[0]).parent"
    (folder / "s.py").write_text(
        f"{lists}; print(sorted(zlib.crc32(each.read_bytes()) for each in here.iterdir()))"
    )
    script = start_script(network.spec, network.host, [folder / "s.py"])
    assert script.wait(60) == 0
    assert script.output.strip() == str(
        sorted(zlib.crc32(p.read_bytes()) for p in folder.iterdir())
    )
    assert weights.nbytes < network.sent - before < 1.02 * weights.nbytes


@slow
def test_what_a_transform_writes_comes_back(network, tmp_path):
    (tool := tmp_path / "tool.py").write_text(
        "def transform(model):\n    model.graph.node[0].op_type = 'Abs'\n    return model"
    )
    spec = replace(network.spec, name=tool.name, adapter=tool, role="transform")
    onnx.save(graphs.chain(1), model := tmp_path / "chain.onnx")
    (target := tmp_path / "made" / "model.onnx").parent.mkdir()
    outputs = tuple(info.name for info in graphs.chain(1).graph.output)
    job = Job(model, {}, outputs, 60, 60, options={TARGET: str(target)})
    assert Worker(spec, network.host).run(job).runs
    assert onnx.load(target).graph.node[0].op_type == "Abs"
    assert bytes(target) not in (tmp_path / "sent").read_bytes()


@slow
def test_a_runtimes_options_name_no_place_for_us_to_write(network, tmp_path):
    """They are what its `switch_off` returns, over there."""
    (ours := tmp_path / "ours").mkdir()
    plants = "[(each / 'file').touch() for each in model.parents[1].glob('*/written')]"
    job = replace(network.job(), options={"do": plants, TARGET: str(ours / "model.onnx")})
    assert network.worker().run(job).runs and not list(ours.iterdir())


@slow
def test_a_script_is_run_again_after_a_drop(network, tmp_path):
    (folder := tmp_path / "result").mkdir()
    (folder / "s.py").write_text(f"import os; {network.meets('cut')}; print('ran'); exit(3)")
    script = start_script(network.spec, network.host, [folder / "s.py"])
    assert (script.wait(60), script.output) == (3, "ran\n")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("via=no-such-program box", "via=no-such-program cannot be started"),
        ("via=env,python=/no/python", r"(?s)could not start /no/python.*127.*No such file"),
        ("""via=sh -c 'exec "$@" </dev/null' sh""", "Does it pass its standard input on"),
        ("via=", "via= needs a command"),
        ("via=ssh 'box", "No closing quotation"),
        ("via=env,version=1.20.1", "does not go with via="),
    ],
)
def test_a_command_that_does_not_work_is_refused_with_its_reason(options, said, monkeypatch):
    monkeypatch.setattr(link, "FIRST_PAUSES", ())
    monkeypatch.setattr(link, "DEFAULT_PYTHON", sys.executable)
    with contextlib.closing(Scratch()) as scratch, pytest.raises(InputError, match=said):
        _ = Worker(parse_spec(f"ort:{options}"), Host(scratch)).traits


def test_paths_are_the_far_sides_and_the_label_names_no_host():
    spec = parse_spec("ort:custom_ops=~/ops.so,via=ssh -i 'a key' box,python=venv/bin/python")
    assert spec.via == ("ssh", "-i", "a key", "box") and parse_spec(str(spec)) == spec
    assert (spec.python, spec.options) == ("venv/bin/python", {"custom_ops": "~/ops.so"})
    assert spec.label == "ort:custom_ops=ops.so"
    assert default_reference(spec).via == spec.via, "only there is the library"
    assert not default_reference(parse_spec("ort:via=ssh box")).via


@pytest.mark.parametrize("side", ["backend", "reference"])
@pytest.mark.parametrize("spec", ["ort:via=evil", "ort:opt=all, via=evil", "ort:opt=all,via=evil"])
def test_a_strangers_result_cannot_name_a_command(side, spec):
    with pytest.raises(InputError, match=f"give --{side} yourself"):
        inherit(Settings(model="repro.zip"), {"backend": "ort", side: spec})


def received(data):
    reader = stream.Stream(io.BytesIO(data), io.BytesIO())
    with contextlib.closing(reader):
        return reader.receive()


def test_what_comes_back_is_data(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    trap = pickle.dumps(Trap())
    message = (1, {"bytes": [0, 1], 2: (trap, None, 2**70, float("inf"), "\udcff")})
    assert received(stream.encode(None) + stream.encode(message)) == message
    with pytest.raises(EOFError, match="garbled"):
        received(trap)
    assert not (tmp_path / "sprung").exists()
