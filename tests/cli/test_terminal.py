import io
import json
import os
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reducer.cli.terminal import Screen, shell_line
from reducer.report.spelling import in_bytes, printable


@given(st.text(st.characters()))
def test_nothing_but_printable_text_gets_through(text):
    assert printable(text).isprintable()


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_a_shell_reads_back_the_words():
    words = ["a b", "it's", "$HOME", "x:[1,2]", "{model}", "tab\t'\\1", "é\n", "\udcff", ""]
    line = shell_line(["printf", r"%s\0", *words])
    read = subprocess.run(["bash", "-c", line], capture_output=True, check=True).stdout
    assert line.isprintable() and read.split(b"\0")[:-1] == list(map(os.fsencode, words))


def test_json_has_no_bare_nan():
    stream = io.StringIO()
    Screen(stream).emit({"errors": (float("nan"), float("inf"), 1.5)})
    assert json.loads(stream.getvalue()) == {"errors": ["nan", "inf", 1.5]}


def test_sizes_have_three_digits():
    sizes = [0, 999, 1000, 999_600, 90_400_000, 2_500_000_000]
    assert list(map(in_bytes, sizes)) == ["0 B", "999 B", "1 kB", "1 MB", "90.4 MB", "2.5 GB"]
