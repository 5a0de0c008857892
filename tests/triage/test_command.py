import json
import pickle
import shutil
import signal
import subprocess
import sys
import zipfile

import numpy as np
import psutil
import pytest
from markdown_it import MarkdownIt

from tests.triage.campaigns import (
    ROOT,
    compiling_processes,
    finish,
    healthy,
    members,
    names,
    raising,
    save,
    simulated_spec,
    start,
    table_in,
    triage,
    wait_until,
    wrong,
    zips_under,
)

pytestmark = pytest.mark.slow

HOSTILE = "-x `a` \\| b|<script>[c](d) $(e)\x1b[2J\n\udcff.onnx"


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    home = tmp_path_factory.mktemp("campaign")
    models = {"a/model.onnx": wrong(6), HOSTILE: wrong(), "raises.onnx": raising()}
    models |= {"b/model.onnx": healthy(), "copy.onnx": raising(), "unfit.onnx": healthy(3)}
    models |= {"two/a.onnx": healthy(4), "two/b.onnx": healthy(5)}
    top, x = save(home / "models", models), np.full((2, 4), 0.5, "f")
    np.savez(top / "a/inputs.npz", x=x)
    (top / "b/oracle.pkl").write_bytes(pickle.dumps({"input": {"x": x}, "output": {}}))
    for unfit in ("unfit.npz", "two/inputs.npz"):
        np.savez(top / unfit, x=np.ones((3, 3, 3), "f"))
    (top / "junk.onnx").write_bytes(b"\xff" * 100)
    spec = simulated_spec(home)
    return home, spec, finish(start(top, "--backend", spec, "-o", top / "out", "-j", "2"))


@pytest.fixture
def again(campaign, tmp_path):
    """A copy of the finished campaign, and a function that triages it again."""
    home, spec, _ = campaign
    top = shutil.copytree(home / "models", tmp_path / "models")
    return top, lambda *flags: triage(top, "--backend", spec, "-o", top / "out", *flags)


def test_each_model_lands_in_its_place(campaign):
    home, _, run = campaign
    assert run.returncode == 0, run.stderr
    table = table_in(home / "models/out")
    assert members(table) == {
        "bug-001": {"copy.onnx", "raises.onnx"},
        "bug-002": {"a/model.onnx", HOSTILE},
    }
    assert {each["model"]: each["detail"] for each in table["agrees"]} == {
        "b/model.onnx": "Inputs: oracle.pkl.",
        "two/a.onnx": "Inputs: generated from seed 0 (values between -1 and 1).",
        "two/b.onnx": "Inputs: generated from seed 0 (values between -1 and 1).",
    }
    assert names(table, "unreadable") == ["junk.onnx", "unfit.onnx"]
    assert table["complete"] and table["format"] == 1
    assert "9 models found, 8 to do." in run.stderr and "[8/8]" in run.stderr


def test_each_bug_has_one_zip_that_reproduces_it(campaign, tmp_path):
    out = campaign[0] / "models/out"
    assert zips_under(out) == ["bug-001.zip", "bug-002.zip"]
    with zipfile.ZipFile(out / "bug-002.zip") as archive:
        archive.extractall(tmp_path)
    script = [sys.executable, tmp_path / "bug-002/repro.py", f"signs={tmp_path}"]
    said = subprocess.run(script, capture_output=True, text=True)
    assert (said.returncode, said.stdout.splitlines()[-1]) == (1, "The bug is present.")


def test_a_hostile_name_stays_text(campaign):
    home, _, run = campaign
    assert "\x1b" not in run.stdout + run.stderr and "\\x1b[2J\\n" in run.stdout
    page = MarkdownIt().enable("table").render((home / "models/out/triage.md").read_text())
    assert "<script" not in page and 'href="d"' not in page
    assert "<code>-x `a` \\x5c| b|&lt;script&gt;[c](d) $(e)\\x1b[2J\\n\\udcff.onnx</code>" in page


def test_a_second_run_compiles_nothing_and_mends_the_bundles(campaign, again):
    top, run = again
    before, table = compiling_processes(campaign[0]), table_in(top / "out")
    (top / "out/bug-001.zip").unlink()
    (top / "out/bug-002/model.onnx").unlink()
    assert json.loads(run("--json").stdout) == table
    assert compiling_processes(campaign[0]) == before
    assert zips_under(top / "out") == ["bug-001.zip", "bug-002.zip"]
    assert (top / "out/bug-002/model.onnx").exists()


def test_bugs_keep_their_names_and_others_keep_their_files(again):
    top, run = again
    for gone in ("raises.onnx", "copy.onnx"):
        (top / gone).unlink()
    save(top, {"b/model.onnx": healthy(6)})
    theirs = [top / "out" / name for name in ("bug-001/notes.txt", "bug-002/notes.txt", "log")]
    for path in theirs:
        path.write_text("mine")
    assert "7 models found, 1 to do." in run().stderr
    assert zips_under(top / "out") == ["bug-002.zip"]
    assert list((top / "out/bug-001").iterdir()) == theirs[:1]

    save(top, {"back.onnx": raising()})
    theirs.append(top / "out/bug-002.zip")
    theirs[-1].write_text("mine")
    run()
    assert members(table_in(top / "out")) == {
        "bug-001": {"back.onnx"},
        "bug-003": {"a/model.onnx", HOSTILE},
    }
    assert all(path.read_text() == "mine" for path in theirs)


def test_workers_stay_warm_and_a_change_of_settings_is_new_work(tmp_path):
    top = save(tmp_path / "models", {f"{n}.onnx": healthy(n) for n in range(1, 4)})
    command = top, "--backend", simulated_spec(tmp_path), "-o", tmp_path / "out", "-j", "1"
    assert triage(*command).returncode == 1
    assert len(set(compiling_processes(tmp_path))) == 3  # a plain heap, and two filled ones
    assert "3 to do" in triage(*command, "--seed", "1").stderr


def test_a_dead_job_and_ctrl_c_cost_only_their_own_models(tmp_path):
    models = {"1.onnx": healthy(2, "fatal"), "2.onnx": raising(), "3.onnx": healthy(2, "stalling")}
    top, out = save(tmp_path / "models", models), tmp_path / "out"
    command = top, "--backend", simulated_spec(tmp_path), "-o", out, "-j", "1"
    first = start(*command)
    try:
        wait_until((tmp_path / "stalled").exists, first)
        processes = psutil.Process(first.pid).children(recursive=True)
        rival = triage(*command)
    finally:
        first.send_signal(signal.SIGINT)
    assert finish(first).returncode == 130
    assert rival.returncode == 2 and "in use by another run" in rival.stderr
    table = table_in(out)
    assert (names(table, "failed"), names(table, "pending")) == (["1.onnx"], ["3.onnx"])
    assert not table["complete"] and zips_under(out) == ["bug-001.zip"]
    wait_until(lambda: not any(map(is_at_work, processes)))

    (tmp_path / "spare").touch()
    assert "3 models found, 2 to do." in triage(*command).stderr
    assert names(table_in(out), "agrees") == ["1.onnx", "3.onnx"]


def is_at_work(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("flags", "said"),
    [(["--backend", "orrt"], "Unknown backend"), (["--reference", "ort:opt=most"], "most")],
)
def test_a_bad_spec_is_refused_before_any_work(tmp_path, flags, said):
    run = triage(save(tmp_path, {"m.onnx": healthy()}), "-o", tmp_path / "out", *flags)
    assert run.returncode == 2 and said in run.stderr
    assert not (tmp_path / "out").exists()


def test_real_bugs_of_onnx_runtime_are_told_apart(tmp_path):
    samples = ("ort-relu-clip", "ort-cast-divmul", "ort-transpose-matmul")
    for name in samples:
        shutil.copytree(ROOT / "samples" / name, tmp_path / "models" / name)
        with np.load(ROOT / "samples" / name / "inputs.npz") as given:
            other = {k: v * v.dtype.type(1.01) for k, v in given.items()}
        shutil.copy(ROOT / "samples" / name / "model.onnx", tmp_path / f"models/{name}.onnx")
        np.savez(tmp_path / f"models/{name}.npz", **other)
    triage(tmp_path / "models", "-o", tmp_path / "out", "-j", "2")
    groups = sorted(map(sorted, members(table_in(tmp_path / "out")).values()))
    assert groups == [[f"{name}.onnx", f"{name}/model.onnx"] for name in sorted(samples)]
    assert len(zips_under(tmp_path / "out")) == 3
