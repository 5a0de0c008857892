"""The command from end to end: its streams and its exit codes."""

import errno
import re
import shlex
import subprocess
import sys

import pytest

from reducer.cli.main import main
from reducer.search.driver import Driver
from tests.cli.command import FAILS_WITH_TANH, ROOT, events, finish, small_chain
from tests.cli.pseudo_terminal import PseudoTerminal

pytestmark = pytest.mark.slow
HOSTILE = "[bold]\x1b]0;owned\x07\u202e:smile:\n名"


def test_a_real_bug_is_reduced_and_the_printed_command_shows_it(place):
    sample = ROOT / "samples" / "ort-relu-clip"
    done = place.run(sample / "model.onnx", "--inputs", sample / "inputs.npz", "-o", "my result")
    if done.returncode == 1:
        pytest.skip("this ONNX Runtime has fixed the bug in samples/ort-relu-clip")
    assert done.returncode == 0
    assert "FuseReluClip" in done.stdout.splitlines()[0]
    assert re.search(r"Reduced \d+ nodes to 2 ", done.stdout) and "expected" in done.stdout
    assert "Reducing" in done.stderr and "refused" not in done.stderr
    assert "\x1b" not in done.stdout + done.stderr
    _, *argv = shlex.split(done.stdout.splitlines()[-1])
    shown = subprocess.run([sys.executable, *argv], cwd=place.path, capture_output=True)
    assert shown.returncode == 1 and b"The bug is present" in shown.stdout


def test_a_healthy_model_is_exit_1_and_quiet_is_quiet(place):
    place.backend = ""
    done = place.call_reduce("--quiet", "--repeat", "1")
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.startswith("Nothing to reduce: ort agrees with ort:opt=none.")
    assert place.call("check", *place.arguments("--repeat", "1")).returncode == 0


def test_check_names_the_first_wrong_node_and_the_worst_layer(place):
    place.holding(small_chain(), "when=Tanh")
    done = place.call("check", *place.arguments("--layers"))
    assert done.returncode == 1 and "First wrong node: n18" in done.stdout
    assert re.search(r"^t29 +float32\[2,4\] +differs", done.stdout, re.M)
    assert re.findall(r"^n(\d+) ", done.stdout, re.M) == [str(at) for at in range(30)]
    assert re.findall(r"^(\w+) .*<- worst", done.stdout, re.M) == ["n18"]
    assert not place.folder.exists()


def test_json_is_all_that_stdout_holds(unbroken):
    *earlier, last = events((unbroken.path / "stdout").read_text())
    assert last == {"event": "result", "folder": "m-reduced", **unbroken.record}
    assert {"phase", "confirmed", "tried"} <= {each["event"] for each in earlier}
    adopted = [each["nodes"] for each in earlier if each.get("adopted")]
    assert adopted == sorted(adopted, reverse=True) and adopted[-1] == 2
    (refusal,) = events(unbroken.reduce("--json").stdout)
    assert (refusal["event"], refusal["exit_code"]) == ("error", 2)


def test_an_unsupported_operator_is_called_that(place):
    done = place.holding(small_chain(), "when=Tanh,fault=unsupported").call_reduce("-j", "1")
    assert re.search(r"Unsupported operator on .*: Tanh\.", done.stdout)


def test_verbose_shows_the_backends_own_output(place):
    done = place.holding(small_chain(), "when=Tanh,fault=crash").call_reduce(
        "--verbose", "--max-checks", "4"
    )
    assert re.search(r"^  \| lower.cpp", done.stderr, re.M)
    assert "SIGABRT" in done.stdout and "the limit on checks was reached" in done.stdout


def test_hostile_names_stay_text_even_in_ascii(place):
    model = small_chain()
    model.graph.node[18].name = HOSTILE
    place.holding(model, "when=Sin>Tanh").env["PYTHONIOENCODING"] = "ascii"
    done = place.reduce("--step", stdin="graph\nfind bold\ncontinue\nhistory\nwhy\n")
    said = done.stdout + done.stderr
    assert done.returncode == 0 and said.replace("\n", "").isprintable()
    assert r"[bold]\x1b]0;owned\x07\u202e:smile:\n\u540d" in done.stdout


def test_the_live_view_fits_80_columns_and_no_color_is_plain(place):
    model = small_chain()
    model.graph.node[18].name = "/long" * 30 + HOSTILE
    place.holding(model, "when=Sin>Tanh,delay=0.02")
    with PseudoTerminal(place, *place.arguments()) as terminal:
        assert terminal.wait() == 0
    assert "\x1b]0;" not in terminal.output and "\x1b[?25h" in terminal.output
    view = terminal.output.partition("\x1b[?25h")[0]
    lines = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", view).replace("\r", "\n").splitlines()
    assert max(map(len, lines)) <= 80
    assert any(re.match(r"  nodes +30 → 2 ", line) for line in lines)
    assert any(re.match(r"✗ .*\[bold\].*← wrong output", line) for line in lines)
    with PseudoTerminal(place, "m.onnx", "--overwrite", *FAILS_WITH_TANH, NO_COLOR="1") as plain:
        assert plain.wait() == 0
    assert "\x1b" not in plain.output and "Reducing 30 nodes" in plain.output


def test_a_reader_that_has_gone_is_no_fault(place):
    process = place.start("m.onnx", "--json", *FAILS_WITH_TANH)
    process.stdout.close()
    process.stdout = None
    done = finish(process)
    assert (done.returncode, done.stderr) == (0, "") and place.record["complete"]


@pytest.mark.parametrize(
    ("error", "code", "said"),
    [
        (ZeroDivisionError("simulated"), 70, "ZeroDivisionError: simulated"),
        (OSError(errno.ENOSPC, "No space left on device"), 2, "No space left on device. Make room"),
    ],
)
def test_a_fault_keeps_the_best_case(place, error, code, said, monkeypatch, capsys):
    step = Driver.step

    def failing(driver):
        if driver.state.steps:
            raise error
        return step(driver)

    monkeypatch.setattr(Driver, "step", failing)
    monkeypatch.chdir(place.path)
    assert main(["m.onnx", *FAILS_WITH_TANH]) == code
    err, nodes = capsys.readouterr().err, place.record["nodes_after"]
    assert said in err and ("Traceback" in err) == (code == 70)
    assert nodes < 30 and f"({nodes} nodes) is in m-reduced" in err


def test_backends_says_what_is_missing_and_how_to_get_it(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("ONNX_REDUCE_CACHE", str(tmp_path))  # a full one takes long to add up
    monkeypatch.setattr("reducer.commands.availability.BUILT_IN", ("onnx-reference", "glow"))
    monkeypatch.setenv("GLOW_REPRO", "/no/such/Repro")
    assert main(["backends"]) == 0
    out = capsys.readouterr().out
    assert re.search(r"^onnx-reference +usable +\d", out, re.M)
    assert re.search(r"^glow +not usable", out, re.M) and "GLOW_REPRO" in out


def test_the_quick_exit_keeps_the_code_and_lets_libraries_clear_up(place):
    script = """
import atexit, sys
from reducer.cli import main
def command(call):
    atexit.register(open, "cleared", "w")
    return 1
main.run_command = command
sys.exit(main.program())
"""
    ended = subprocess.run([sys.executable, "-c", script], cwd=place.path, env=place.env)
    assert (ended.returncode, (place.path / "cleared").exists()) == (1, True)
