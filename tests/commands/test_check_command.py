"""--check, and each way in which such a script can mislead."""

import sys
from pathlib import Path

import pytest

from reducer import InputError
from tests.graphs import chain

pytestmark = pytest.mark.slow

HAS_THE_BUG = "b'Erf' in open(sys.argv[1], 'rb').read()"


def script(code, *arguments):
    Path("check.py").write_text(f"import os, sys\n{code}\n")
    return [sys.executable, "-S", "check.py", *(arguments or ["polygraphy_debug.onnx"])]


def model():
    return chain(16, {11: "Erf"})


def operators(result):
    return [node["op_type"] for node in result.record["nodes"]]


def test_a_non_zero_exit_means_that_the_bug_is_present(reduce):
    result = reduce(model(), check_command=script(f"sys.exit({HAS_THE_BUG})"))
    assert (result.kind, operators(result)) == ("check", ["Erf"])
    assert "check command" in result.record["reader_must_supply"]
    assert not Path("polygraphy_debug.onnx").exists()


def test_placeholders_and_words_are_passed_without_a_shell(reduce):
    code = f"""import zipfile
assert sys.argv[3] == '$(touch gotcha) *' and zipfile.ZipFile(sys.argv[2][5:]).namelist()
sys.exit(7 * ({HAS_THE_BUG}))"""
    command = script(code, "{model}", "--in={inputs}", "$(touch gotcha) *")
    assert operators(reduce(model(), check_command=command, fail_codes=[7])) == ["Erf"]


def test_fail_regex_and_fail_code_must_both_hold(reduce):
    code = f"os.write(2, b'\\xff Mismatched' if {HAS_THE_BUG} else b'other'); sys.exit(b'Neg' in open(sys.argv[1], 'rb').read() or {HAS_THE_BUG})"  # noqa: E501
    result = reduce(model(), check_command=script(code), fail_codes=[1], fail_patterns=["Mismatch"])
    assert operators(result) == ["Erf"]


@pytest.mark.parametrize("code", [-6, 134])
def test_a_signal_matches_in_either_spelling(reduce, code):
    command = script(f"{HAS_THE_BUG} and os.abort()")
    assert operators(reduce(model(), check_command=command, fail_codes=[code])) == ["Erf"]


def test_a_script_that_stumbles_over_a_candidate_is_not_the_bug(reduce):
    code = f"""if {HAS_THE_BUG}: sys.exit(1)
if b'n2' in open(sys.argv[1], 'rb').read(): raise KeyError('t1')"""
    assert operators(reduce(model(), check_command=script(code))) == ["Erf"]


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (["no-such-program"], "cannot be started"),
        ([sys.executable, "chekc.py"], r"(?s)passes nothing.*chekc\.py"),
    ],
)
def test_a_typo_never_yields_a_reproducer(reduce, command, said):
    with pytest.raises(InputError, match=said):
        reduce(model(), check_command=command)
    assert list(Path().iterdir()) == []


def test_a_model_of_one_faulty_node_is_not_taken_for_a_typo(reduce):
    result = reduce(chain(1, {0: "Erf"}), check_command=script(f"sys.exit({HAS_THE_BUG})"))
    assert operators(result) == ["Erf"]


def test_a_file_of_polygraphys_name_is_not_overwritten(reduce):
    Path("polygraphy_debug.onnx").write_text("mine")
    with pytest.raises(InputError, match=r"polygraphy_debug\.onnx"):
        reduce(model(), check_command=script("sys.exit(1)"))
    assert Path("polygraphy_debug.onnx").read_text() == "mine"
