import subprocess
import sys

import pytest

from reducer.errors import InputError
from reducer.files.notation import parse_range, parse_shape


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("ids:[1,16]", ("ids", (1, 16))),
        ("input:0:[ 1, 0 ]", ("input:0", (1, 0))),
        ("x:1x3x224", ("x", (1, 3, 224))),
        ("x:(3,)", ("x", (3,))),
        ("x:[]", ("x", ())),
    ],
)
def test_shapes(text, parsed):
    assert parse_shape(text) == parsed


@pytest.mark.parametrize("text", ["[1,2]", "x:", "x:[1,-1]", "x:[1.5]", "x:[1,,2]", "x:[1,2"])
def test_bad_shapes(text):
    with pytest.raises(InputError, match=r"--shape .*name:\[1,16\]"):
        parse_shape(text)


def test_ranges():
    assert parse_range("a:b:[-1e-3, 2]") == ("a:b", (-0.001, 2))
    assert parse_range(f"x:[0,{2**63 - 1}]")[1][1] == 2**63 - 1


@pytest.mark.parametrize("text", ["[0,1]", "x:[1]", "x:[2,1]", "x:[0,inf]", "x:[nan,1]", "x:[a,b]"])
def test_bad_ranges(text):
    with pytest.raises(InputError, match=r"--range .*name:\[0,100\]"):
        parse_range(text)


def test_imports_nothing_heavy(pytestconfig):
    code = "import sys, reducer.files.notation; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=pytestconfig.rootpath, check=True)
