import os
import shutil

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from reducer.errors import InputError
from reducer.triage.folder import PRIVATE
from reducer.triage.layouts import Layout, layouts_in, model_stem
from reducer.triage.subjects import Unopened, find_subjects
from tests.triage.campaigns import healthy, save


def found_in(top):
    return {each.name: each for each in find_subjects(top, top / "out")}


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ("model.onnx", [Layout()]),
        ("model.onnx inputs.npz", [Layout(("inputs.npz",))]),
        ("model.onnx oracle.pkl gir.pkl err.log", [Layout(("oracle.pkl",))]),
        ("model.onnx test_data_set_0", [Layout(data_sets=("test_data_set_0",))]),
        ("m.onnx input_10.pb input_2.pb output_0.pb", [Layout(("input_2.pb", "input_10.pb"))]),
        ("m_1.onnx input_0.npy input_1.npy", [Layout(("input_0.npy", "input_1.npy"))]),
        ("a.onnx a.npz b.onnx b.onnx.pkl", [Layout(("a.npz",)), Layout(("b.onnx.pkl",))]),
        ("a.onnx a.json a.bin b.onnx b_input.json", [Layout(), Layout(("b_input.json",))]),
        ("model_1.onnx model_11.onnx inputs_1.npz", [Layout(("inputs_1.npz",)), Layout()]),
        (
            "core.onnx core-inputs.npz model.onnx inputs.npz",
            [Layout(("core-inputs.npz",)), Layout(("inputs.npz",), shared=True)],
        ),
    ],
)
def test_inputs_are_paired_with_their_model(entries, expected):
    names = entries.split()
    models = list(filter(model_stem, names))
    assert list(layouts_in(names, models)) == list(zip(models, expected, strict=True))


def test_outputs_litter_and_loops_are_not_searched(tmp_path):
    places = ["a/10.onnx", "a/9.ONNX", "out/bug-001/m.onnx", "older/b/m.onnx", ".git/m.onnx"]
    save(tmp_path, dict.fromkeys(places, healthy()))
    (tmp_path / "older" / PRIVATE).mkdir()
    (tmp_path / "a/notes.txt").touch()
    (tmp_path / "a/up").symlink_to(tmp_path)
    (tmp_path / "0-alias").symlink_to(tmp_path / "a")
    (tmp_path / "link.onnx").symlink_to(tmp_path / "out/bug-001/m.onnx")
    assert list(found_in(tmp_path)) == ["a/9.ONNX", "a/10.onnx"]


def test_files_that_cannot_be_opened_are_reported(tmp_path):
    os.mkfifo(tmp_path / "pipe.onnx")
    (tmp_path / "dangling.onnx").symlink_to("nowhere")
    (tmp_path / "loop.onnx").symlink_to("loop.onnx")
    assert [type(each) for each in found_in(tmp_path).values()] == [Unopened] * 3


def test_the_output_folder_cannot_hold_the_models(tmp_path):
    with pytest.raises(InputError, match="lies in the output folder"):
        list(find_subjects(tmp_path, tmp_path))


def save_with_weights(folder, location):
    model = healthy()
    model.graph.initializer.append(numpy_helper.from_array(np.ones(64, "f"), "w"))
    folder.mkdir()
    onnx.save(
        model, folder / "m.onnx", save_as_external_data=True, location=location, size_threshold=0
    )


def test_the_digest_follows_content_and_not_names(tmp_path):
    save_with_weights(tmp_path / "a", "weights")
    (tmp_path / "a/m.npz").write_bytes(b"one")
    for copy in "bcd":
        shutil.copytree(tmp_path / "a", tmp_path / copy)
    for suffix in (".onnx", ".npz"):
        (tmp_path / f"b/m{suffix}").rename(tmp_path / f"b/renamed{suffix}")
    (tmp_path / "c/m.npz").write_bytes(b"two")
    (tmp_path / "d/weights").write_bytes(bytes(256))
    a, b, c, d = found_in(tmp_path).values()
    assert a.files == ("m.onnx", "weights", "m.npz")
    assert a.digest == b.digest
    assert len({a.digest, c.digest, d.digest}) == 3


@pytest.mark.parametrize("inputs", ["inputs_{}.npz", "input-model_{}.npz", "model_{}.inputs.npz"])
def test_numbered_copies_have_one_digest(tmp_path, inputs):
    for number, content in [(17, b"same"), (18, b"same"), (19, b"other")]:
        (tmp_path / f"model_{number}.onnx").write_bytes(b"model")
        (tmp_path / inputs.format(number)).write_bytes(content)
    first, copy, other = found_in(tmp_path).values()
    assert first.digest == copy.digest != other.digest


def test_external_data_outside_the_folder_never_travels(tmp_path):
    save_with_weights(tmp_path / "a", "weights")
    (tmp_path / "a/weights").rename(tmp_path / "private")
    (tmp_path / "a/weights").symlink_to(tmp_path / "private")
    assert found_in(tmp_path)["a/m.onnx"].files == ("m.onnx",)
