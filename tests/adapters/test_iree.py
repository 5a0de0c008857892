import shutil
import subprocess
import sysconfig

import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.slow

X = np.float32([[1, -2, 3], [-4, 5, -6]])
RELU = "(float[2,3] x) => (float[2,3] y) {y = Relu(x)}"


@pytest.fixture
def iree(host):
    return host("iree")


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"target": "abacus"}, "llvm-cpu"),
        ({"cpu": "abacus"}, "generic, host"),
        ({"device": "abacus"}, "local-sync"),
        ({"flags": "--no-such-flag"}, "no-such-flag"),
        ({"flags": "'unclosed"}, "quoted"),
    ],
)
def test_bad_options_are_refused_with_the_remedy(iree, options, remedy):
    with pytest.raises(ValueError, match=remedy):
        iree.version(options)


@pytest.mark.parametrize(
    "options",
    [
        {"target": "vmvx"},
        {"cpu": "host", "device": "local-task"},
        {"flags": "--iree-llvmcpu-target-cpu=host '--iree-opt-const-eval=false'"},
    ],
)
def test_other_targets_and_flags(iree, save, options):
    iree.version(options)
    assert_array_equal(iree.outputs(save(RELU), {"x": X}, **options), [X.clip(0)])


def test_a_switch_replaces_the_users_setting(iree):
    options = iree.switch_off({"flags": "--a=1 '--b=x y'"}, ["--a=0"])
    assert options == {"flags": "'--b=x y' --a=0"}


def test_a_dying_compiler_is_a_crash_that_names_the_place(iree, save):
    # The lowering of Reshape divides by the empty dimension.
    model = save("(float[0,3] x) => (float[3,0] y) <int64[2] s = {3, -1}> {y = Reshape(x, s)}")
    try:
        iree.outputs(model, {"x": X[:0]})
    except subprocess.CalledProcessError as crash:
        assert crash.returncode < 0
        assert crash.stderr.startswith("iree-compile crashed")
        assert "Signal" not in crash.stderr.splitlines()[0]
    else:
        pytest.skip("this release of IREE no longer crashes here")


def test_a_diagnostic_is_an_error_that_blames_its_operator(iree, save):
    model = save("(float[3] a, float[2] b) => (float[?] y) {t = Relu(a) y = Add(t, b)}")
    with pytest.raises(RuntimeError, match=r"^Add: ") as error:
        iree.outputs(model, {"a": X[0], "b": X[0, :2]})
    assert not isinstance(error.value, NotImplementedError)
    assert "onnx.Add" in iree.inspect(model, {})["model.mlir"]


@pytest.mark.parametrize(
    ("opset", "node", "warned"),
    [
        (11, "y = Hardmax<axis = 0>(x)", True),
        (11, "y = Hardmax<axis = -1>(x)", False),
        (13, "y = Hardmax<axis = 0>(x)", False),
        (11, "y, z = Split<axis = 1, split = [1, 2]>(x)", True),
        (11, "y, z = Split<split = [1, 1]>(x)", False),
    ],
)
def test_caveats_only_where_an_old_opset_is_misread(iree, save, opset, node, warned):
    model = save(f"(float[2,3] x) => (float[?,?] y) {{{node}}}", opset)
    assert bool(iree.caveats(model, {})) == warned


def test_the_command_line_runs_and_tells_right_from_wrong(iree, save, tmp_path):
    model = save(
        """(float[2,3] x, float k, bool[3] b, uint8[2] u) => (float[2,3] y, bool[3] c, uint8[2] v)
        {y = Mul(x, k) c = Not(b) v = Identity(u)}"""
    )
    shutil.copy(model, tmp_path / "model.onnx")
    (folder := tmp_path / "native").mkdir()
    feeds = {"x": X, "k": np.array(2, np.float32), "b": X[0] > 0, "u": np.uint8([1, 200])}

    def status(command):
        program = shutil.which(command[0], path=sysconfig.get_path("scripts"))
        return subprocess.run([program, *command[1:]], cwd=folder, capture_output=True).returncode

    for factor, first, statuses in ((2, 0, [0, 0, 0]), (3, 2, [1])):
        native = iree.command_line(model, feeds, [factor * X, ~feeds["b"], feeds["u"]], {})
        for name, content in native["files"].items():
            (folder / name).write_bytes(content)
        assert [status(command) for command in native["commands"][first:]] == statuses
