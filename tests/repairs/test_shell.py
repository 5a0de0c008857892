"""What both forms of `repair` share. A made-up form stands in where its search is not the point."""

import json
import signal

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import reducer
from reducer.commands import repair as shell
from reducer.graph.store import Store
from reducer.inputs.nearby import nearby
from reducer.repairs.form import Grade, Repair
from reducer.report.repair_folder import RepairFolder
from tests.cli.command import Place, events, finish
from tests.graphs import chain, parse

X = np.linspace(-1, 1, 160, dtype="f").reshape(2, 80)


def described_model():
    model = parse("g (float[batch,80] x) => (float[batch,80] y) { h = MatMul(x, w) y = Tanh(h) }")
    model.graph.initializer.append(numpy_helper.from_array(np.eye(80, dtype="f"), "w"))
    model.producer_name, model.doc_string, model.model_version = "mine", "It is é.", 7
    helper.set_model_props(model, {"labels": "cat,dog"})
    return model


class Tampering:
    """It claims that `edit` repairs the model, and grades honestly."""

    goal = "somewhere"

    def __init__(self, edit):
        self.edit = edit

    def search(self, examples):
        model = examples[0].case.copy_model()
        self.edit(model)
        return Repair(examples[0].case.with_model(model), [], "")

    def grade(self, checker, example, repaired):
        seen = checker.check(repaired, expected=checker.expected(example.case), filtered=False)
        return Grade(not seen.failure, str(seen.failure))


@pytest.mark.slow
@pytest.mark.parametrize("external", [True, False])
def test_the_written_model_is_laid_out_and_described_as_the_users(tmp_path, external):
    path = tmp_path / "m.onnx"
    model = described_model()
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.eye(80, 160, dtype="f"), "w"))
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 160
    onnx.save(model, path, save_as_external_data=external, location="weights")
    before = path.read_bytes()
    result = reducer.repair(path, to="fp16", inputs={"x": X}, output=tmp_path / "out", jobs=1)
    assert path.read_bytes() == before
    assert (result.folder / "model.onnx.data").exists() == external
    assert 0.45 < result.record["bytes_after"] / result.record["bytes_before"] < 0.55
    written = onnx.load(result.model_path)
    for each in (model, written):
        del each.graph.node[:], each.graph.initializer[:]
    assert written == model
    with pytest.raises(reducer.InputError, match="--overwrite"):
        reducer.repair(path, to="fp16", output=result.folder)
    with pytest.raises(reducer.InputError, match="would replace MODEL"):
        reducer.repair(result.model_path, to="fp16", output=result.folder, overwrite=True)


def wrong_operator(model):
    model.graph.node[1].op_type = "Sigmoid"


def renamed_output(model):
    model.graph.node[1].output[0] = model.graph.output[0].name = "z"


def invalid(model):
    model.graph.node[1].attribute.append(helper.make_attribute("unknown", 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "said"),
    [(wrong_operator, "differ"), (renamed_output, "other inputs"), (invalid, "onnx.checker")],
)
def test_a_forms_word_is_not_taken(tmp_path, monkeypatch, edit, said):
    monkeypatch.setattr(shell, "_form", lambda *session: Tampering(edit))
    result = reducer.repair(described_model(), inputs={"x": X}, output=tmp_path, jobs=1)
    assert not result.repaired and said in result.record["reason"]
    assert not list(tmp_path.rglob("*.onnx"))


def test_a_file_of_the_users_is_never_overwritten(tmp_path):
    (tmp_path / "model.onnx").write_text("mine")
    with pytest.raises(reducer.InputError, match="not from an"), RepairFolder(tmp_path).claimed():
        pass
    assert [each.name for each in tmp_path.iterdir()] == ["model.onnx"]


def test_nearby_inputs_change_the_data_and_keep_the_structure(tmp_path):
    rng, store = np.random.default_rng(0), Store(tmp_path)
    data = {
        "image": rng.integers(0, 256, 64).astype("f"),
        "features": rng.standard_normal(64).astype("f"),
        "ids": rng.integers(0, 999, (2, 16)),
    }
    structure = {
        "mask": np.float32([0, 0, 0, 0, -1e9, -1e9]),
        "positions": np.arange(16)[None],
        "scales": np.float32([1, 1, 2, 2]),
    }
    given = {name: store.put(each) for name, each in (data | structure).items()}
    near = {name: store.get(each) for name, each in nearby(given, store, 1).items()}
    for name, before in data.items():
        assert near[name].dtype == before.dtype and (near[name] != before).any()
        assert min(before.min(), 0) <= near[name].min() <= near[name].max() <= before.max()
    np.testing.assert_equal({name: near[name] for name in structure}, structure)
    np.testing.assert_equal(near["image"] % 1, 0)


@pytest.mark.slow
def test_ctrl_c_writes_no_model_and_resume_goes_on(tmp_path):
    place = Place(tmp_path).holding(chain(30))
    argv = ["repair", *place.arguments("--to", "fp16", "--rtol", "1e-3", "--json", "-j", "1")]
    process = place.start(*argv)
    next(line for line in process.stdout if json.loads(line)["event"] == "attempted")
    process.send_signal(signal.SIGINT)
    stopped = finish(process)
    assert stopped.returncode == 130 and "--resume" in stopped.stderr
    assert not list(tmp_path.rglob("model.onnx")) and not place.leftovers()
    resumed = place.run(*argv, "--resume")
    result = events(resumed.stdout)[-1]
    assert (resumed.returncode, result["status"]) == (0, "repaired")
    assert sorted(each.name for each in (tmp_path / "m-repaired").iterdir()) == result["files"]
