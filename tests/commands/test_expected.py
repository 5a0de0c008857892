"""`--expected`: the truth comes from the framework that exported the model."""

import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import reducer
from reducer.files.tensors.zips import read_pytorch
from reducer.inputs.expected import read_expected
from tests.align.models import unoptimized
from tests.files.reading import Reader
from tests.graphs import parse
from tests.search.in_process import healthy

PYTORCH = Path(__file__).parents[1] / "align" / "pytorch"
NEGATION = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
X = np.float32([1, 2])


def check(model, **options):
    return reducer.check(model, backend=healthy, repeat=1, **options)


@pytest.mark.slow
def test_outputs_that_match_neither_side_are_a_failure_of_the_model(reduce):
    given = {"inputs": {"x": X}, "expected": {"y": 7 - X}}
    found = check(NEGATION, **given)
    assert (found.agrees, found.kind) == (False, "unexpected")
    assert [(each.verdict, each.max_error) for each in found.outputs] == [("differs", 7)]
    assert reduce(NEGATION, backend=healthy, repeat=1, **given).status == "unexpected"


@pytest.mark.slow
def test_a_step_that_rounding_explains_is_no_failure():
    model = parse("g (float[2] x) => (float[2] y) { a = Exp(x)\n b = Log(a)\n y = Floor(b) }")
    found = check(model, inputs={"x": X}, expected={"y": np.float32([0, 1])})
    assert found.agrees and "but for rounding" in found.notes[0]


@pytest.mark.slow
def test_one_set_of_outputs_may_belong_to_any_set_of_inputs():
    assert check(NEGATION, inputs=[{"x": 2 * X}, {"x": X}], expected={"y": -X}).agrees


@pytest.mark.slow
def test_expected_outputs_need_their_inputs():
    with pytest.raises(reducer.InputError, match="--inputs"):
        check(NEGATION, expected={"y": -X})


def saved(**changes):
    """The dump, as the reducer reads it, with some values renamed or left out."""
    with zipfile.ZipFile(PYTORCH / "activations.pt") as archive:
        values = read_pytorch(archive, "activations")
    return {changes.get(n, n): each for n, each in values.items() if changes.get(n, n)}


def check_export(name, expected):
    given = {"inputs": PYTORCH / "inputs.npz", "expected": expected}
    return reducer.check(PYTORCH / name, backend=unoptimized, repeat=1, **given)


@pytest.mark.slow
def test_a_wrong_trace_is_located_from_the_dump_of_hooks(reduce):
    given = {"inputs": PYTORCH / "inputs.npz", "expected": PYTORCH / "activations.pt"}
    result = reduce(onnx.load(PYTORCH / "dynamo.onnx"), backend=unoptimized, repeat=1, **given)
    (place,) = result.record["places"]
    assert (result.kind, result.record["verified"]) == ("unexpected", True)
    assert (place["inputs"], place["result"], place["modules"]) == (
        ["mix"],
        "position",
        ["position"],
    )
    assert place["source_lines"][0].endswith(": return x + torch.sin(x * (1 + self.seen))")
    assert not reducer.check(result.folder, repeat=1).agrees


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"mix": "position", "position": "head", "head": "mix", "logits": "whole"},
        {"head": "", "logits": ""},
    ],
    ids=["misleading names", "no outputs"],
)
def test_activations_are_matched_by_value(changes):
    found = check_export("torchscript.onnx", saved(**changes))
    assert found.kind == "unexpected"
    assert [each.after for each in found.places] == [("/position/Sin", "/position/Add")]


@pytest.mark.slow
def test_activations_that_match_pass_and_those_that_tell_nothing_are_refused():
    early = dict(list(saved().items())[:5])  # among them a Conv's, which the export has fused
    assert check_export("torchscript.onnx", early).agrees
    with pytest.raises(reducer.InputError, match="nothing in the model matches 'other'"):
        check_export("torchscript.onnx", {"other": np.ones((9, 9), np.float32)})


def test_tuples_and_dicts_of_activations_are_unpacked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reader = Reader(tmp_path)
    given = {"y": -X, "x": X, "rnn": (X, (2 * X, None)), "output": {"last": 3 * X}, "one": (X,)}
    (found,) = read_expected(reader.open(NEGATION), given, reader.store)
    assert list(found.outputs) == ["y"]
    assert list(found.activations) == ["rnn[0]", "rnn[1][0]", "output[last]", "one"]
