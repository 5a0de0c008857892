"""Files as PyTorch, NumPy 2, safetensors and Hugging Face's cache really write them."""

import base64
import json
import pickle
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from reducer.errors import InputError
from reducer.workers.check_command import save_npz
from tests.files.formats import GRAPH, MODELS, PYTORCH, VALUES, X, npy, saved, write, zipped
from tests.files.reading import assert_same
from tests.files.test_inputs import MakesFolder, refusal, taking
from tests.graphs import parse

TABLE = np.arange(12).reshape(3, 4)
TYPES = "bool uint8 int8 int16 uint16 int32 float16 bfloat16 float64 float8_e4m3fn complex64"
VIEWS = {
    "transposed": TABLE.T,
    "sliced": TABLE[1:, 1::2],
    "expanded": TABLE[[2, 2]],
    "scalar": TABLE[1, 2],
    "empty": TABLE[3:],
    **{f"as_{t}": TABLE[0, 1:].astype(getattr(ml_dtypes, t, t)) for t in TYPES.split()},
}


@pytest.mark.parametrize(
    "name", ["x:0", "/enc/Add_output_0", "../up", "a/b:1", "a\\b", ".x", "onnx::Add_1", "é =1"]
)
@pytest.mark.parametrize("save", [lambda path, feeds: np.savez(path, **feeds), save_npz])
def test_any_tensor_name_in_an_npz(reader, save, name):
    model = parse(taking("float[2,3]"))
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    save(Path("a.npz"), {name: X})
    assert_same(reader.values(model, "a.npz")[0], {name: X})


@pytest.mark.skipif(not hasattr(np.dtypes, "StringDType"), reason="needs NumPy 2")
@pytest.mark.filterwarnings("ignore:Custom dtypes")
@pytest.mark.parametrize("encode", [npy, pickle.dumps, lambda a: saved(np.savez, x=a), None])
def test_numpy_2_strings(reader, encode):
    words = np.array([["é", ""], ["b c", "long " * 9]], np.dtypes.StringDType()).T
    spec = write("a", encode(words)) if encode else {"x": words}
    found = reader.values(taking("string[2,2]"), spec)[0]["x"]
    assert (found.dtype, found.tolist()) == (object, words.tolist())


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_each_version_of_npy(reader, version):
    path = write("a", saved(np.lib.format.write_array, X, version=version))
    assert_same(reader.values(taking("float[2,3]"), path)[0], {"x": X})


@pytest.mark.parametrize("layout", ["{}", " \n{}   "])
def test_safetensors_with_white_space(reader, layout):
    array = np.array([1, -2], ml_dtypes.bfloat16)
    header = {"x": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}}
    text = layout.format(json.dumps(header, indent=2)).encode()
    data = len(text).to_bytes(8, "little") + text + array.tobytes()
    assert_same(reader.values(taking("bfloat16[2]"), write("a", data))[0], {"x": array})
    assert "truncated" in refusal(reader, taking("bfloat16[2]"), write("a", data[:-1]))


@pytest.mark.parametrize("name", VIEWS)
def test_pytorch_views_and_types(reader, name):
    model = f"g ({name}) => (y) {{ y = Identity({name}) }}"
    assert_same(reader.values(model, PYTORCH / "views.pt")[0], {name: VIEWS[name]})


def test_pytorch_within_polygraphy_json(reader):
    payload = base64.b64encode((PYTORCH / "dict.pt").read_bytes()).decode()
    path = write("a", json.dumps({"tensor": payload, "polygraphy_class": "Tensor"}))
    assert_same(reader.values(GRAPH, path)[0], VALUES)


@pytest.mark.parametrize(
    ("name", "told"),
    [("module.pt", "torch.onnx.export"), ("conjugate.pt", "resolve_conj"), ("sparse.pt", "dense")],
)
def test_pytorch_files_without_plain_tensors(reader, name, told):
    assert told in refusal(reader, GRAPH, PYTORCH / name)


@pytest.mark.parametrize(
    ("member", "edit", "told"),
    [
        ("data.pkl", lambda data: pickle.dumps(MakesFolder(), 2), "mkdir"),
        ("data.pkl", lambda data: data.replace(b"K\x03K\x01\x86", b"K\x04K\x01\x86"), "beyond"),
        ("data/0", lambda data: data[:-4], "wrong length"),
        ("byteorder", lambda data: b"big", "big-endian"),
    ],
)
def test_pytorch_files_are_not_trusted(reader, member, edit, told):
    with zipfile.ZipFile(PYTORCH / "dict.pt") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[f"dict/{member}"] = edit(members[f"dict/{member}"])
    assert told in refusal(reader, GRAPH, write("a.pt", zipped(members)))
    assert not Path("made by the pickle").exists()


def link(path, target):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).symlink_to(target)


def cached_model(shared):
    """As huggingface_hub lays it out. The `shared` files lie at the top of the cache."""
    files = {"model.onnx": MODELS["external data"](), "weights": Path("weights").read_bytes()}
    for digit, (name, content) in zip("ab", files.items(), strict=True):
        blob = f"hub/models--a--b/blobs/{digit * 40}"
        link(f"hub/models--a--b/snapshots/1/onnx/{name}", f"../../../blobs/{digit * 40}")
        if name in shared:
            write(f"hub/blobs/{digit * 2}/{digit * 64}", content)
            link(blob, f"../../blobs/{digit * 2}/{digit * 64}")
        else:
            write(blob, content)
    return Path("hub/models--a--b/snapshots/1/onnx/model.onnx")


@pytest.mark.parametrize("shared", [[], ["weights"], ["model.onnx"], ["model.onnx", "weights"]])
def test_the_hugging_face_cache(reader, shared):
    path = cached_model(shared)
    for given in (path, path.parent, path.absolute()):
        weight = reader.open(given).model.graph.initializer[0]
        assert reader.store.get(weight).tolist() == [0.5, 1.5, -2]


@pytest.mark.parametrize("moved", ["blobs", "blobs/bb", f"blobs/bb/{'b' * 64}"])
def test_a_folder_that_mimics_the_cache_leads_nowhere_else(reader, moved):
    path = cached_model(["weights"])
    link(f"hub/{moved}", Path("hub", moved).rename("private").absolute())
    with pytest.raises(InputError, match="outside"):
        reader.open(path)
