"""Step mode, through a pipe and through a pseudo-terminal. The backend is simulated."""

import re
import signal

import pytest

from tests.cli.command import FAILS_WITH_TANH, finish, wait_until
from tests.cli.pseudo_terminal import PseudoTerminal

pytestmark = pytest.mark.slow


def sitting(place, *commands, by_command=False):
    """What each command answered, in order."""
    argv = ["m.onnx", *FAILS_WITH_TANH] if by_command else place.arguments()
    done = place.call("--step", *argv, stdin="".join(f"{each}\n" for each in commands))
    assert done.returncode == 0, done.stderr
    return [part.partition("\n")[2] for part in done.stdout.split("(reduce)")[1:]]


def test_a_scripted_sitting_ends_where_a_plain_run_does(place, unbroken):
    plain = (unbroken.folder / "model.onnx").read_bytes()
    whole, step, graph, nonsense, more, *_ = sitting(
        place, "graph", "step", "graph", "nonsense", "step 2", "undo", "continue"
    )
    assert re.search(r"n18 .*wrong", whole) and "more nodes" in whole
    assert "reproduces" in step and "next: " in step and "refused" in more
    assert re.search(r"n18 .*wrong", graph) and "more nodes" not in graph
    assert "Unknown command 'nonsense'" in nonsense and "next: " not in nonsense
    assert (place.folder / "model.onnx").read_bytes() == plain
    assert place.record["minimal"]


def test_the_users_edits_pass_the_gate(place):
    script = {
        "drop n17": "refused: the failure is gone",
        "cut t9": "gone: 10 nodes, n0 to n9",
        "keep n20": "Keeping n20.",
        "drop n2?": "n20 is pinned",
        "drop 'n2[2-9]'": "gone: 8 nodes, n22 to n29",
        "undo": "Back to 20 nodes",
        "cut t29": "no node reads it",
        "drop n177": "Did you mean 'n17'?",
        "drop": "Usage: drop NODE...",
        "step many": "Usage: step [N]",
        "show 'oops": "No closing quotation",
        "stpe": "Did you mean 'step'?",
        "find sin": "t17 = Sin(t16)",
        "history": "cut at t9",
        "status": "kept     n20",
        "pass shapes": "shapes: ",
        "pass shaeps": "Did you mean 'shapes'?",
        "save": "Saved 20 nodes",
        "help cut": "cut TENSOR...",
        "next": "reproduces",
        "continue": "Nothing is left to try",
        "why": "n18",
    }
    for (command, wanted), answer in zip(script.items(), sitting(place, *script), strict=False):
        assert wanted in answer, command
    assert place.node_names == ["n17", "n18", "n20"]


def test_show_says_when_looking_hides_the_failure(place):
    place.backend += ",shy=1"
    hidden, wrong, given = sitting(place, "show t17", "show n18", "show x")[:3]
    assert "right" in hidden and "made the failure vanish" in hidden
    assert "8 of 8 elements differ" in wrong and "still there" in wrong
    expected, actual = map(float, re.search(r"\[0, 0\] +(\S+) +(\S+)", wrong).groups())
    assert actual == pytest.approx(expected + 1, abs=1e-5)
    assert "float32[2,4], given to both sides" in given


def test_a_result_that_was_undone_is_not_called_minimal(place):
    answers = sitting(place, "continue", "undo", "quit", "continue", by_command=True)
    assert len(answers) == 3 and "may not be minimal" in answers[2]
    assert place.record["verified"] and not place.record["minimal"]


def test_undo_passes_over_a_pass_that_changed_nothing(place):
    commands = "drop n0", "pass trips", "undo", "undo", "quit"
    _, idle, undone, again = sitting(place, *commands, by_command=True)[:4]
    assert "nothing to try" in idle and "Back to 30 nodes" in undone
    assert "nothing to undo" in again


def test_sigterm_at_the_prompt_stops_the_run(place):
    process = place.start("m.onnx", "--step", *FAILS_WITH_TANH)
    assert any(line.startswith("next: ") for line in process.stdout)
    process.send_signal(signal.SIGTERM)
    process.wait()
    assert finish(process).returncode == 143 and place.record["nodes_after"] == 30


def test_on_a_terminal_there_is_completion_history_and_ctrl_c(place):
    place.backend += ",delay=0.05"
    with PseudoTerminal(place, *place.arguments("--step")) as terminal:
        terminal.answer("(reduce)", "sta\t\r")
        terminal.expect("30 nodes")
        terminal.answer("(reduce)", "\x1b[A\r")
        terminal.expect("30 nodes")
        terminal.answer("(reduce)", "dropped\x03")
        terminal.answer("(reduce)", "cut t18\x7f\x7f\x7fx\t\r")
        terminal.expect("no node computes it")
        terminal.answer("(reduce)", "keep 17\t\r")
        terminal.expect("Keeping n17.")
        terminal.answer("(reduce)", "\r")
        terminal.expect("next: ")
        before = len(place.compiled)
        terminal.answer("(reduce)", "continue\r")
        wait_until(lambda: len(place.compiled) > before + 1)
        terminal.type("\x03")
        terminal.expect("Interrupted at")
        terminal.answer("(reduce)", "continue\r")
        terminal.expect("Nothing is left to try")
        terminal.answer("(reduce)", "\x04")
        assert terminal.wait() == 0
    assert place.node_names == ["n17", "n18"] and place.record["minimal"]
