"""A result may be a stranger's: only what is inert is taken from it."""

import pytest

from reducer import InputError
from reducer.commands.inherited import inherit
from reducer.commands.settings import Settings

OPEN = Settings(model="repro.zip")


def test_a_built_in_backend_its_inert_options_and_the_tolerance_are_taken():
    result = {"backend": "ort:opt=basic,disable=A,B", "reference": "onnx-reference"}
    taken = inherit(OPEN, {**result, "options": {"rtol": 0.5, "atol": "rm"}})
    assert (taken.backend, taken.reference) == (result["backend"], result["reference"])
    assert (taken.rtol, taken.atol) == (0.5, None)


@pytest.mark.parametrize(
    "backend",
    [
        "adapter.py",
        "the check command",
        "ort:python=evil",
        "ort:custom_ops=evil.so",
        "ort:env.LD_PRELOAD=evil",
        "ort:opt=all,python=evil",
        "glow:bin=evil",
        "glow:backend=-load=evil",
        "iree:flags=--iree-plugin",
        "openvino:device=libevil.so",
        "tvm:target=llvm -mattr=x",
        ["ort"],
        None,
    ],
)
def test_everything_else_is_shown_and_must_be_typed_again(backend):
    with pytest.raises(InputError, match="give --backend yourself"):
        inherit(OPEN, {"backend": backend})
    assert inherit(Settings(model="", backend="ort"), {"backend": backend}).backend == "ort"
