"""Runs that are stopped, and what --resume makes of them. The backend is simulated."""

import itertools
import json
import shlex
import shutil
import signal
import sys
from collections import Counter

import numpy as np
import onnx
import pytest

from tests import graphs
from tests.cli.command import ROOT, Place, events, finish, wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals"),
]
SERIAL = ("--json", "-j", "1")
ALL = ("--all", "--repeat", "1", "--passes", "delete")


def written_case(folder):
    files = [folder / "model.onnx", *sorted(folder.glob("test_data_set_0/*"))]
    return {path.name: path.read_bytes() for path in files}


def stop_at(place, moment, *numbers, more=("--resume",)):
    """Signal a run at a phase, or once it has tried so many candidates."""
    process, tried = place.start(*place.arguments(*SERIAL, *more)), 0
    for line in process.stdout:
        event = json.loads(line)
        tried += event["event"] == "tried"
        if moment in (tried, event.get("name"), event["event"]):
            break
    for number in numbers:
        process.send_signal(number)
    return finish(process)


def assert_whole(folder):
    record = json.loads((folder / "result.json").read_text())
    assert all((folder / name).is_file() for name in record["files"])
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert len(model.graph.node) == record["nodes_after"]
    assert {"Sin", "Tanh"} <= {node.op_type for node in model.graph.node}
    fed = onnx.load_tensor(folder / "test_data_set_0" / "input_0.pb")
    declared = model.graph.input[0]
    assert fed.name == declared.name
    assert list(fed.dims) == [dim.dim_value for dim in declared.type.tensor_type.shape.dim]


def test_a_run_stopped_again_and_again_ends_at_the_same_bytes(place, unbroken):
    moments = ["load", "confirm", "confirmed", "locate", 1, 3, "verify"]
    for moment, number in zip(moments, itertools.cycle([signal.SIGINT, signal.SIGTERM])):
        stopped = stop_at(place, moment, number)
        assert stopped.returncode == 128 + number, (moment, stopped.stderr)
        assert "Traceback" not in stopped.stderr
        assert not place.leftovers()
        if moment not in ("load", "confirm"):
            assert "m-reduced" in stopped.stderr
            assert_whole(place.folder)
            assert not place.record["complete"]
    assert place.call_reduce("--resume", *SERIAL).returncode == 0
    assert written_case(place.folder) == written_case(unbroken.folder)
    assert place.record["minimal"] and not (place.folder / ".onnx-reduce").exists()
    # A stop may cut one check short, which takes two runs when it has to be confirmed.
    again = Counter(place.compiled) - Counter(unbroken.compiled)
    assert again.total() <= 2 * len(moments) < len(unbroken.compiled)
    assert set(place.compiled) == set(unbroken.compiled)


def test_after_kill_9_and_a_torn_record_no_finished_check_is_repeated(place, unbroken):
    assert stop_at(place, 6, signal.SIGKILL).returncode == -signal.SIGKILL
    journal = place.folder / ".onnx-reduce" / "resume" / "checks.jsonl"
    with journal.open("a") as file:
        file.write('["torn", 7, ')
    finished = len(place.compiled)
    resumed = place.call_reduce("--resume", *SERIAL)
    assert resumed.returncode == 0 and "Resuming from" in resumed.stdout
    assert written_case(place.folder) == written_case(unbroken.folder)
    assert finished > 5 and len(place.compiled) <= len(unbroken.compiled) + 2
    wait_until(lambda: not place.leftovers())


def test_forked_workers_and_parallel_checks_change_no_byte_and_leave_nothing(tmp_path):
    """On real ONNX Runtime, since the command never forks the workers of an adapter file."""
    place, sample = Place(tmp_path), ROOT / "samples" / "ort-layernorm-pow"
    shutil.copy(sample / "model.onnx", tmp_path / "m.onnx")
    shutil.copy(sample / "inputs.npz", tmp_path / "in.npz")
    if place.call_reduce("-j", "1", "-o", "serial").returncode == 1:
        pytest.skip("upstream has fixed this bug")
    kill, ctrl_c = signal.SIGKILL, signal.SIGINT
    for moment, number in [("load", kill), ("locate", ctrl_c), (30, kill), ("verify", ctrl_c)]:
        stopped = stop_at(place, moment, number, more=("--resume", "-j", "3"))
        assert "Traceback" not in stopped.stderr
        wait_until(lambda: not place.leftovers())
    assert place.reduce("--resume", "-j", "3").returncode == 0
    assert written_case(place.folder) == written_case(tmp_path / "serial")
    assert not place.leftovers()


def test_the_printed_command_goes_on_and_more_signals_do_no_harm(place, unbroken):
    signals = [signal.SIGINT, signal.SIGTERM] * 20
    stopped = stop_at(place, 3, *signals, more=("--overwrite",))
    assert stopped.returncode in (130, 143) and "Traceback" not in stopped.stderr
    assert_whole(place.folder)
    assert place.record["stopped"] == "it was interrupted"
    program, *argv = shlex.split(stopped.stderr.splitlines()[-1])
    assert (program, argv) == ("onnx-reduce", place.arguments(*SERIAL, "--resume"))
    assert events(stopped.stdout.splitlines()[-1])[0]["event"] == "stopped"
    # Users also just add --resume to what they had typed.
    assert place.call(*argv, "--overwrite").returncode == 0
    assert written_case(place.folder) == written_case(unbroken.folder)


def test_a_stop_does_not_wait_for_a_backend_that_is_at_work(place):
    place.backend += ",delay=3600"
    process = place.start(*place.arguments())
    wait_until(lambda: place.compiled)
    second = place.call_reduce("--resume")
    assert second.returncode == 2 and "in use by another run" in second.stderr
    process.terminate()
    stopped = finish(process)
    assert stopped.returncode == 143 and "No case had been saved" in stopped.stderr
    assert not place.leftovers()


def test_state_from_anything_else_is_refused_by_name(place):
    assert place.call_reduce("--max-checks", "6").returncode == 0
    saved = written_case(place.folder)

    def refusal(*more):
        done = place.call_reduce(*more)
        assert done.returncode == 2 and written_case(place.folder) == saved
        return done.stderr

    assert "--resume" in refusal()
    assert "differs in the backend, --rtol or --atol." in refusal(
        "--resume", "--backend", "ort", "--rtol", "0.1"
    )
    header = place.folder / ".onnx-reduce" / "resume" / "run.json"
    text = header.read_text()
    header.write_text(json.dumps({**json.loads(text), "format": 99}))
    assert "format 99" in refusal("--resume")
    header.write_text(text)
    onnx.save(graphs.chain(31, {17: "Sin", 18: "Tanh"}), place.path / "m.onnx")
    np.savez(place.path / "in.npz", x=np.ones(graphs.SHAPE, "f"))
    assert "differs in the model, the inputs." in refusal("--resume")


def test_a_disk_that_fills_loses_nothing_that_was_saved(place, unbroken):
    resource = pytest.importorskip("resource")
    assert place.call_reduce("--max-checks", "8").returncode == 0
    saved = written_case(place.folder)

    def limit_files():  # every write past this size fails, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    full = place.reduce("--resume", preexec_fn=limit_files)
    assert full.returncode == 2 and "ulimit -f" in full.stderr and "--resume" in full.stderr
    assert "Traceback" not in full.stderr
    assert written_case(place.folder) == saved
    assert place.call_reduce("--resume").returncode == 0
    assert written_case(place.folder) == written_case(unbroken.folder)


def test_a_backend_that_runs_out_of_disk_has_not_failed(place):
    (place.path / "simulated.py").write_text(
        "import errno, os\n"
        "def compile(model, options): raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))\n"
        "def run(compiled, feeds): pass\n"
    )
    done = place.call_reduce("--backend", "simulated.py")
    assert done.returncode == 2 and "Make room" in done.stderr


def test_resuming_a_finished_run_checks_nothing(unbroken):
    before = len(unbroken.compiled)
    again = unbroken.call_reduce("--resume")
    assert again.returncode == 0 and "already finished" in again.stderr
    assert len(unbroken.compiled) == before


def test_all_is_resumed_without_asking_again(tmp_path):
    place = Place(tmp_path).holding(graphs.chain(12, {3: "Sin", 9: "Tanh"}), "when=Sin,when2=Tanh")
    stopped = stop_at(place, "verify", signal.SIGTERM, more=ALL)
    assert stopped.returncode == 143 and "(1 node) is in m-reduced/failure-1" in stopped.stderr
    first = place.compiled[0]
    results = events(place.call_reduce(*ALL, "--resume", "--json", "--quiet").stdout)
    assert sorted(each["nodes"][0]["op_type"] for each in results) == ["Sin", "Tanh"]
    assert place.compiled.count(first) == 1
    assert not (place.folder / ".onnx-reduce").exists()
    other = place.call_reduce(*ALL, "--resume", "--rtol", "0.1")
    assert other.returncode == 2 and "--rtol" in other.stderr
    assert (place.folder / "failure-2" / "model.onnx").exists()
