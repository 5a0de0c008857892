"""What a device leaves to the CPU is not tested. The device is simulated."""

from pathlib import Path
from unittest import mock

import onnx
import pytest

import reducer
from reducer.cli.main import main
from reducer.explain.experiments import Experiments, NotFound
from reducer.explain.opset import find_opset
from reducer.oracle.checker import Checker
from reducer.oracle.failure import Failure, Observation
from reducer.oracle.fallback import moved_off_device
from reducer.oracle.signature import Signature
from reducer.workers.device import Device, jobs_on
from reducer.workers.in_process import Function
from reducer.workers.limits import RUN_FLOOR
from reducer.workers.runner import Fallback
from tests.graphs import make_case, parse
from tests.search.in_process import checking, diagnose, simulated
from tests.triage.campaigns import names, save, table_in, triage
from tests.verdicts.sides import reduce, repro

BACKEND = str(Path(__file__).with_name("simulated_device.py"))
ALL_ON_DEVICE, TANH_ON_CPU = Fallback({}, False), Fallback({"tanh": "CPU"}, False)


@pytest.mark.parametrize(
    ("before", "now", "fails", "reason"),
    [
        (None, None, False, ""),
        (TANH_ON_CPU, TANH_ON_CPU, False, ""),
        (ALL_ON_DEVICE, TANH_ON_CPU, False, "tanh now runs on CPU"),
        (ALL_ON_DEVICE, Fallback({"neg": "CUDA"}, False), False, "neg now runs on CUDA"),
        (ALL_ON_DEVICE, Fallback({}, True), False, "no node runs on the device any more"),
        (None, Fallback({"neg": "CPU"}, True), False, "no node runs on the device any more"),
        (ALL_ON_DEVICE, TANH_ON_CPU, True, ""),
        (ALL_ON_DEVICE, Fallback({"neg": "CPU"}, True), True, "neg now runs on CPU"),
        (TANH_ON_CPU, Fallback({"tanh": "CPU"}, True), True, ""),
        (Fallback({"tanh": "CPU"}, True), Fallback({"tanh": "CPU"}, True), False, ""),
    ],
)
def test_a_candidate_whose_nodes_have_moved_cannot_tell(before, now, fails, reason):
    seen = Observation(Failure() if fails else None, fallback=now)
    assert moved_off_device(Failure(fallback=before), seen) == reason


@pytest.mark.parametrize(
    ("free_gib", "model_mib", "jobs"), [(80, 100, 16), (8, 100, 3), (8, 2000, 1), (None, 0, 1)]
)
def test_jobs_follow_the_devices_memory(free_gib, model_mib, jobs):
    device = Device("", free_bytes=free_gib and free_gib * 2**30)
    assert jobs_on([device, None], model_mib * 2**20, 16) == jobs


@pytest.mark.slow
def test_a_model_that_is_all_left_to_the_cpu_does_not_agree():
    model = parse("g (float[4] x) => (float[4] y) { [squash] y = Tanh(x) }")
    with pytest.raises(reducer.InputError, match=r"nothing was tested.* squash \(Tanh\) to CPU"):
        reducer.check(model, backend=BACKEND)


@pytest.mark.slow
def test_triage_lists_such_a_model_as_untested(tmp_path):
    tanh = parse("g (float[4] x) => (float[4] y) { y = Tanh(x) }")
    mixed = parse("g (float[4] x) => (float[4] y) { [squash] t = Tanh(x) y = Exp(t) }")
    save(tmp_path / "in", {"a.onnx": tanh, "b.onnx": mixed})
    triage(tmp_path / "in", "--backend", BACKEND, "--repeat", "1", "-o", tmp_path / "out")
    assert names(table := table_in(tmp_path / "out"), "untested") == ["a.onnx"]
    assert "squash (Tanh) to CPU" in table["agrees"][0]["detail"]


@pytest.mark.slow
def test_a_triage_that_tested_nothing_says_so_by_its_exit_code(tmp_path):
    save(tmp_path / "in", {"a.onnx": parse("g (float[4] x) => (float[4] y) { y = Tanh(x) }")})
    assert main(["triage", str(tmp_path / "in"), "--backend", BACKEND, "-o", f"{tmp_path}/o"]) == 2


@pytest.mark.slow
def test_the_script_takes_a_move_to_the_cpu_for_no_fix(tmp_path):
    adapter = tmp_path / "simulated_release.py"
    adapter.write_text(
        "def compile(model, options): return options\n"
        "def run(options, feeds): return [-feeds['x'] + (not options)]\n"
        "def fallback(options):\n"
        "    return {'nodes': dict.fromkeys(options.get('cpu', ''), 'CPU'), 'device_unused': False}"
    )
    model = "g (float[1] x) => (float[1] y) { y = Neg(x) }"
    result = reduce(model, str(adapter), tmp_path, passes=["delete"])
    assert [repro(result, *each) for each in ([], ["fixed=1"], ["cpu=n"])] == [1, 0, 2]


def test_an_opset_that_the_device_lacks_is_no_cure(tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 7, opset_import: ["": 11]>
        g (float[3] x) => (float[1,3] y) { [grow] y = Unsqueeze<axes = [0]>(x) }"""
    )
    with checking(simulated()) as checker:
        recording = checker.recorder.record(make_case(model, tmp_path))
        experiments = Experiments(checker, recording, Signature(Failure(fallback=ALL_ON_DEVICE)))
        assert find_opset(experiments)[0] == 13
        on_cpu = Observation(None, fallback=Fallback({"grow": "CPU"}, True))
        with mock.patch.object(Checker, "check", return_value=on_cpu), pytest.raises(NotFound):
            find_opset(experiments)


@pytest.mark.slow
def test_a_reduction_stays_on_the_device_and_its_report_names_it(tmp_path):
    model = parse("g (float[6] x) => (float[6] y) { [squash] t = Tanh(x) u = Neg(t) y = Exp(u) }")
    result = reducer.reduce(model, backend=BACKEND, output=tmp_path / "out")
    (node,) = result.record["nodes"]
    assert (node["op_type"], node["input_types"]) == ("Neg", ["float[2]"])
    assert any("squash (Tanh) to CPU" in each for each in result.record["notes"])
    report = (result.folder / "report.md").read_text()
    assert all(each in report for each in ("Abacus 9", "beads 1.2", "librod.so.3", "abacus==9"))
    assert "abacus==9" in (result.folder / "repro.py").read_text()
    good = result.record["cause"]["good"]
    assert good is None or "constant" not in good["summary"]  # which only moves it to the CPU


def test_a_first_run_is_held_to_the_limit_that_the_references_time_gives(tmp_path, monkeypatch):
    """The backend's run on the user's inputs is submitted before that time is known."""
    limits, run = [], Function.run
    monkeypatch.setattr(Function, "run", lambda self, job: limits.append(job) or run(self, job))
    case = make_case(parse("g (float[4] x) => (float[4] y) { y = Tanh(x) }"), tmp_path)
    with checking(simulated(), repeat=1) as checker:
        diagnose(checker, case)
    assert RUN_FLOOR not in [job.run_limit for job in limits]
