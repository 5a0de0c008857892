"""Models that are refused: each with the file, the cause and a remedy."""

import gzip
import pickle
import stat
import zipfile
from pathlib import Path

import onnx
import pytest
from onnx import TensorProto, helper

from reducer.errors import InputError
from reducer.files import limits
from reducer.graph.store import point_at
from tests.files.formats import INPUTS, MODELS, X, npy, write, zipped
from tests.files.test_source import nested, with_weights
from tests.graphs import chain, parse

LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
GOOD = chain(3).SerializeToString()


def graph(text):
    return parse(f"g (float[2] x) => (float[2] y) {text}").SerializeToString()


def weight(**fields):
    return with_weights(TensorProto(name="w", **fields)).SerializeToString()


def external(location, offset=0, length=64):
    tensor = TensorProto(name="w", data_type=TensorProto.UINT8, dims=[length])
    point_at(tensor, location, offset, length)
    return tensor


def calling(levels, calls, last="Neg"):
    """Local functions, each of which calls the next `calls` times."""
    model = parse("g (float[2] x) => (float[2] y) { y = local.F0(x) }")
    for level in range(levels):
        op = f"F{level + 1}" if level + 1 < levels else last
        nodes = [
            helper.make_node(op, [f"t{n}"], [f"t{n + 1}"], domain="local") for n in range(calls)
        ]
        function = helper.make_function("local", f"F{level}", ["t0"], [f"t{calls}"], nodes, [])
        model.functions.append(function)
    return model.SerializeToString()


def link():
    member = zipfile.ZipInfo("weights")
    member.external_attr = stat.S_IFLNK << 16
    return zipped({"model.onnx": GOOD, member: "../outside"})


def refusal(reader, path):
    with pytest.raises(InputError) as caught:
        reader.open(Path(path))
    message = str(caught.value)
    assert message.startswith(str(path))
    assert ". " in message, "a cause, then a remedy"
    return message


BAD = {
    "empty": (b"", "empty"),
    "truncated": (GOOD[:-30], "truncated"),
    "truncated after the graph": (GOOD[:-6], "no opset"),
    "truncated before the graph": (GOOD[:2], "no graph"),
    "zeros": (bytes(1000), "not an ONNX model"),
    "prose": ("Entry not found", "not an ONNX model"),
    "lfs": (LFS, "git lfs pull"),
    "html": ("\n<!DOCTYPE html>\n<html><body>Sign in", "HTML page"),
    "pytorch": (zipped({"m/data.pkl": b"", "m/version": b"3"}), "torch.onnx.export"),
    "old pytorch": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "torch.onnx.export"),
    "tensorflow": (
        b"\x0a\x1c\x0a\x01x\x12\x0bPlaceholder\x2a\x0b\x0a\x05dtype\x12\x02\x30\x01",
        "tf2onnx",
    ),
    "tensorflow text": ('node {\n  name: "x"\n  op: "Placeholder"\n}', "tf2onnx"),
    "keras": (b"\x89HDF\r\n\x1a\n", "tf2onnx"),
    "tflite": (b"\x1c\0\0\0TFL3", "tf2onnx"),
    "gzip": (gzip.compress(GOOD, mtime=0), "Unpack"),
    "npy": (npy(X), "--inputs"),
    "pickle": (pickle.dumps({"x": 1}), "pickle"),
    "cycle": (graph("{ a = Add(x, y) y = Neg(a) }"), "cycle through the nodes 'Add_a', 'Neg_y'"),
    "own input": (graph("{ y = Neg(y) }"), "cycle through the nodes 'Neg_y'"),
    "cycle through a body": (
        graph("{ y = If(x) <then_branch = t () => (b) { b = Neg(y) }> }"),
        "cycle",
    ),
    "dangling": (graph("{ y = Add(x, ghost) }"), "'Add_y' reads 'ghost'"),
    "dangling in a body": (
        graph("{ y = If(x) <then_branch = t () => (b) { b = Neg(ghost) }> }"),
        "'ghost'",
    ),
    "dangling output": (graph("{ z = Neg(x) }"), "output 'y'"),
    "defined twice": (graph("{ y = Neg(x) y = Abs(x) }"), "'y' is defined twice"),
    "two initializers": (graph("<float w = {1}, float w = {2}> { y = Neg(x) }"), "named 'w'"),
    "no outputs": (parse("g (float x) => () { y = Neg(x) }").SerializeToString(), "no outputs"),
    "short weight": (weight(data_type=1, dims=[3], raw_data=bytes(8)), "tensor 'w'"),
    "vast weight": (weight(data_type=22, dims=[2**40], raw_data=bytes(8)), "too little data"),
    "negative size": (weight(data_type=1, dims=[-1]), "impossible shape"),
    "future type": (weight(data_type=99), "Upgrade onnx"),
    "deep bodies": (nested(limits.BODY_DEPTH + 1).SerializeToString(), "nests too deeply"),
    "deep text": ("<ir_version: 9> g (" + "seq(" * 10**6, "nest more than 100"),
    "deep text behind arrows": ("<> g () => () {" + "y = If<b = g () => () {" * 10**5, "nest more"),
    "deep json": ('{"graph":' * 10**5, "nest more than 100"),
    "deep textproto": ("graph <" + "node < attribute < g <" * 10**4, "nest more than 100"),
    "bad text": ("<ir_version: 9> g (float[2] x) => (", "ONNX text syntax"),
    "huge number in text": ("<ir_version: 99999999999999999999> g () => () {}", "ONNX text syntax"),
    "other json": ('{"architectures": []}', "JSON form"),
    "recursion": (calling(2, 1, last="F0"), "cycle through the functions"),
    "exponential calls": (calling(10, 10), "expand to"),
    "zip cut short": (zipped({"model.onnx": GOOD})[:-9], "zip is truncated"),
    "zip of two": (zipped({"a.onnx": GOOD, "b.onnx": GOOD}), "'a.onnx', 'b.onnx'"),
    "zip of none": (zipped({"x.npy": npy(X)}), "no ONNX model"),
    "zip with a bad model": (zipped({"d/m.onnx": LFS}), "d/m.onnx: it is a Git LFS"),
    "zip with a link": (link(), "link"),
    "zip by bzip2": (zipped({"model.onnx": GOOD}, zipfile.ZIP_BZIP2), "deflate"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_files(reader, name):
    content, cause = BAD[name]
    assert cause in refusal(reader, write("mauvais é.onnx", content))


def test_missing_file(reader):
    assert "no such file" in refusal(reader, "absent.onnx")


def test_folder_without_a_model(reader):
    assert "no ONNX model" in refusal(reader, *INPUTS["data set named"]())


@pytest.mark.parametrize("name", ["../escaped", "a/../../escaped", "..\\escaped", "{}/escaped"])
def test_zip_members_stay_in_their_folder(reader, tmp_path, name):
    archive = zipped({"model.onnx": GOOD, name.format(tmp_path): b"x"})
    assert "outside" in refusal(reader, write("report.zip", archive))
    assert not list(tmp_path.rglob("*escaped"))


def test_a_zip_past_the_limit_is_not_unpacked(reader, monkeypatch):
    monkeypatch.setattr(limits, "ZIP_BYTES", 1000)
    archive = zipped({"model.onnx": GOOD, "zeros": bytes(1000)})
    assert "the limit is 1,000 bytes" in refusal(reader, write("report.zip", archive))
    assert not list(reader.scratch.rglob("*.onnx"))


@pytest.mark.parametrize(
    ("location", "offset", "cause"),
    [
        ("absent", 0, "'absent' is missing"),
        ("data", 1, "truncated"),
        ("data", -1, "offset"),
        ("pointer", 0, "git lfs pull"),
        ("../private", 0, "outside"),
        ("{}/private", 0, "outside"),
        ("link", 0, "outside"),
    ],
)
def test_bad_external_data(reader, location, offset, cause):
    write("private", bytes(64))
    write("m/data", bytes(64))
    write("m/pointer", LFS)
    Path("m/link").symlink_to("../private")
    model = with_weights(external(location.format(Path.cwd()), offset))
    assert cause in refusal(reader, write("m/model.onnx", model.SerializeToString()))


def test_external_data_in_a_sparse_attribute_is_vetted_too(reader):
    write("private", bytes(64))
    model = chain(1)
    sparse = onnx.SparseTensorProto(values=external("../private"))
    model.graph.node.append(helper.make_node("Constant", [], ["c"], sparse_value=sparse))
    assert "outside" in refusal(reader, write("m/model.onnx", model.SerializeToString()))


def test_overlapping_tensors_cannot_fill_the_disk(reader, monkeypatch):
    monkeypatch.setattr(limits, "OVERLAP_BYTES", 100)
    write("data", bytes(100))
    model = chain(1)
    for offset in range(5):
        model.graph.initializer.append(external("data", offset))
        model.graph.initializer[-1].name = f"w{offset}"
    assert "overlap" in refusal(reader, write("model.onnx", model.SerializeToString()))


def test_every_truncation_is_refused(reader):
    whole = MODELS["binary"]()
    for length in range(len(whole)):
        refusal(reader, write("cut.onnx", whole[:length]))
