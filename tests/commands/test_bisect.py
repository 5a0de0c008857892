"""`bisect`. But for the last test, the releases and the package index are SIMULATED."""

import json
import os
import socket
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

import reducer
from reducer.cli.main import main
from reducer.commands.release_trial import Judgement, ReleaseTrial
from reducer.oracle.failure import Failure, Observation
from reducer.oracle.repeats import ONCE, Plan
from reducer.oracle.signature import Signature
from reducer.report import releases
from reducer.report.result import Bisection, ReleaseVerdict
from reducer.workers.backend import Backend
from reducer.workers.in_process import Function
from reducer.workers.published import NO_WHEEL, published
from reducer.workers.releases import cached_environments, release_of
from reducer.workers.runner import Fallback, Fault
from tests.graphs import make_case, parse
from tests.report.records import released_record
from tests.search.in_process import checking, healthy
from tests.workers.test_releases import OURS, RENUMBERED, add_wheel

SIN = parse("g (float[2] x) => (float[2] y) { y = Sin(x) }")
X = {"x": np.array([1, 2], "f")}
CASES = Path(__file__).parents[2] / "benchmarks" / "cases"


def buggy(model, feeds):
    return [each + 1 for each in healthy(model, feeds)]


def judged(release, tmp_path, start=buggy, plan=ONCE, model=SIN):
    case = make_case(model, tmp_path, X)
    with checking(start) as checker:
        trial = ReleaseTrial(checker, case, Signature(checker.check(case).failure, plan))
        return trial.judge(Backend(Function(release)))


def raising(error):
    def release(model, feeds):
        raise error

    return release


def test_only_the_same_failure_makes_a_release_bad(tmp_path):
    assert judged(healthy, tmp_path) == Judgement("good")
    assert judged(buggy, tmp_path) == Judgement("bad")
    for release, words in [
        (raising(NotImplementedError("no Sin")), "cannot run the model"),
        (raising(RuntimeError("out of luck")), "fails in another way"),
        (lambda model, feeds: [np.zeros(3, "f")], "fails in another way"),
    ]:
        found = judged(release, tmp_path)
        assert found.standing == "skipped" and words in found.detail


@pytest.mark.parametrize(
    ("message", "standing"),
    [
        ("RUNTIME_EXCEPTION : while running Sin: the zero point must be a scalar", "bad"),
        ("FAIL : while running Sin: the zero point must be a scalar. See the docs.", "bad"),
        ("FAIL : while running Sin: the scale must be a scalar", "skipped"),
        ("FAIL : while running Sin:", "skipped"),
    ],
)
def test_an_error_may_be_worded_a_little_differently(message, standing, tmp_path):
    start = raising(RuntimeError("FAIL : while running Sin: the zero point must be a scalar"))
    assert judged(raising(RuntimeError(message)), tmp_path, start).standing == standing


def test_a_crash_may_be_reworded_too_but_not_blame_another_operator(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { [n1] t = Sin(x) [n2] y = Cos(t) }")
    case = make_case(model, tmp_path, X)

    def crash(said, signal=6):
        return Failure.of_fault(Fault("crash", "run", said, signal), case)

    trial = ReleaseTrial(None, case, Signature(crash("thread (7) panicked at n1: bad index")))
    for seen, standing in [
        (crash("thread panicked at n1: a bad index"), "bad"),
        (crash("thread panicked at n2: a bad index"), "skipped"),
        (crash("thread panicked at n1: a bad index", 11), "skipped"),
    ]:
        assert trial._read(case, Observation(seen)).standing == standing


def test_a_release_that_leaves_the_node_to_the_cpu_is_not_good(tmp_path):
    on_device = Signature(Failure(fallback=Fallback({}, False)))
    trial = ReleaseTrial(None, case := make_case(SIN, tmp_path, X), on_device)
    found = trial._read(case, Observation(None, fallback=Fallback({"sin": "CPU"}, False)))
    assert found == Judgement("skipped", "sin now runs on CPU")


def reading_at_most(opset, then):
    def release(model, feeds):
        if model.opset_import[0].version > opset or model.ir_version > 7:
            raise NotImplementedError("that opset or IR version is too new")
        return then(model, feeds)

    return release


def test_an_old_release_gets_an_older_form_only_if_that_keeps_the_failure(tmp_path):
    for then, standing in ((healthy, "good"), (buggy, "bad")):
        found = judged(reading_at_most(13, then), tmp_path)
        assert found == Judgement(standing, "with IR version 7 and opset 13")

    def only_in_opset_18(model, feeds):
        return (buggy if model.opset_import[0].version == 18 else healthy)(model, feeds)

    assert judged(reading_at_most(13, healthy), tmp_path, only_in_opset_18).standing == "skipped"


def test_an_operator_whose_operands_changed_is_converted(tmp_path):
    model = parse("g (float[2] x) => (float[1] y) <int64[1] a = {0}> { y = ReduceMax(x, a) }")
    assert judged(reading_at_most(13, buggy), tmp_path, model=model).standing == "bad"


def test_a_flaky_failure_gets_its_repeats(tmp_path):
    def every_fifth_time():
        turns = iter([healthy] * 4 + [buggy] + [healthy] * 50)
        return lambda model, feeds: next(turns)(model, feeds)

    assert judged(every_fifth_time(), tmp_path).standing == "good"
    assert judged(every_fifth_time(), tmp_path, plan=Plan(3, 2)).standing == "bad"


@pytest.mark.parametrize(
    ("row", "bounds", "line"),
    [
        ("gbb", "12-", "Regression: works in 1, broken since 2. It still fails in 3, and no rel"),
        ("sbg", "--3", "the oldest seen to fail is 2. Already fixed in 3: upgrade."),
        ("gsbs", "13-", "broken in 3, with 1 release between them that could not be judged. It "),
        ("bgs", "--2", "upgrade. The newest release, 3, could not be judged."),
        ("Gb", "12-", "Regression of the small case: works in 1, broken since 2. But the original"),
        ("bG", "--2", "The small case is fixed in 2. But the original model fails in 2 too"),
    ],
)
def test_the_summary_claims_only_what_was_seen(row, bounds, line):
    words = {"g": ("good",), "b": ("bad",), "s": ("skipped",), "G": ("good", "", "bad")}
    found = [ReleaseVerdict(str(at), *words[letter]) for at, letter in enumerate(row, 1)]
    record = released_record()
    record.last_good, record.first_bad, record.first_fixed = (n.strip("-") or None for n in bounds)
    record.bisection = Bisection("acme", "2", found)
    assert line in releases.summary(record)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"backend": "glow"}, "git bisect"),
        ({"backend": healthy}, "git bisect"),
        ({"check_command": ["false"]}, "git bisect"),
        ({"transforms": ["cp {model} {output}"]}, "git bisect"),
        ({"backend": "ort:via=false"}, "via="),
        ({"backend": "ort:provider=webgpu"}, "onnxruntime-ep-webgpu"),
    ],
)
def test_what_has_no_releases_is_refused_before_it_is_reduced(options, words, tmp_path):
    with pytest.raises(reducer.InputError, match=words):
        reducer.bisect(SIN, output=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


WITH_A_BUG = """
_run = InferenceSession.run
InferenceSession.run = lambda *arguments: [each + 1 for each in _run(*arguments)]
"""
SOURCES = {"0.2": "", "0.3": "raise ImportError('broken wheel')", "0.5": WITH_A_BUG, "0.6": ""}


@pytest.fixture
def index(tmp_path, monkeypatch):
    (index := tmp_path / "index").mkdir()
    for version, source in SOURCES.items():
        files = {"onnxruntime/__init__.py": RENUMBERED.format(version) + source}
        add_wheel(index, "onnxruntime", version, files)
    with open(index / "onnxruntime/index.html", "a") as page:
        page.write('<a href="onnxruntime-0.4-cp27-cp27m-win32.whl">for another Python</a>\n')
    for name in ("numpy", "onnx", "ml_dtypes"):
        add_wheel(index, name, "1.0", {f"{name}.pth": OURS})
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    for name in ("ONNX_REDUCE_CACHE", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.as_uri())  # which pip alone would not heed
    monkeypatch.chdir(tmp_path)
    return index


@pytest.mark.slow
def test_an_index_that_is_down_is_not_taken_for_a_short_one(index, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(index / "onnxruntime"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://127.0.0.1:{closed.getsockname()[1]}/simple")
        with pytest.raises(reducer.InputError, match="index is out of reach"):
            published("onnxruntime")


@pytest.mark.slow
def test_a_window_is_found_and_added_to_the_result(index, capsys):
    backend, folder = "ort:version=0.5", Path("model-reduced")
    result = reducer.bisect(SIN, inputs=X, backend=backend, passes=["delete"], jobs=1)
    assert (result.last_good, result.first_bad, result.first_fixed) == ("0.2", "0.5", "0.6")
    listed = {each["version"]: each for each in result.record["bisection"]["releases"]}
    assert "broken wheel" in listed["0.3"]["detail"] and listed["0.4"]["detail"] == NO_WHEEL
    assert (
        "| 0.3 to 0.4 | skipped | it does not start (1); it has no wheel"
        in (folder / "report.md").read_text()
    )
    assert listed["0.2"]["original"] == listed["0.6"]["original"] == "good"
    assert str(index.parent) not in json.dumps(result.record)

    assert main(["bisect", str(folder), "--backend", "ort", "--repeat", "1"]) == 2
    assert "--backend ort:version=0.5" in capsys.readouterr().err
    assert main(["bisect", str(folder), "--backend", backend, "--json"]) == 0
    said = capsys.readouterr().out
    assert "Fetching" not in said and len(cached_environments()) == len(SOURCES)
    assert json.loads(said.splitlines()[-1])["first_fixed"] == "0.6"
    assert json.loads((folder / "result.json").read_text())["last_good"] == "0.2"
    with zipfile.ZipFile(f"{folder}.zip") as bundle:
        for name in ("report.md", "report.html"):
            assert bundle.read(f"{folder}/{name}").count(b"Already fixed in 0.6") == 1


@pytest.mark.slow
def test_a_real_regression(tmp_path):
    """It fetches a few releases of ONNX Runtime, and keeps them in the usual cache."""
    try:
        if "1.20.1" not in [v for v, why in published("onnxruntime").items() if not why]:
            pytest.skip("these releases have no wheels for this Python")
    except reducer.InputError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    case = CASES / "ort-qlinearconv-per-channel-output"
    options = {"inputs": case / "inputs.npz", "output": tmp_path / "out", "jobs": 1}
    result = reducer.bisect(case / "model.onnx", backend="ort:version=1.21.0", **options)
    assert (result.last_good, result.first_bad) == ("1.20.1", "1.21.0")
    report = (result.folder / "report.md").read_text("utf-8")
    assert "Regression: works in 1.20.1, broken since 1.21.0." in report
    for version, code in (("1.21.0", 1), ("1.20.1", 0)):
        argv = [release_of("ort", version).python, result.folder / "snippet.py"]
        assert subprocess.run(argv, check=False).returncode == code
