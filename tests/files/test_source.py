"""Models that are read, in all their forms."""

import random
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from reducer.errors import InputError
from reducer.files import limits
from reducer.graph import walk
from reducer.graph.store import is_stored, point_at
from tests.files.formats import GRAPH, MODELS, TEXT_MODELS, VALUES, data_set, write, zipped
from tests.files.reading import assert_same
from tests.graphs import chain, parse, random_graph

SAVED_AS = {
    "plain": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without bom": lambda text: text.encode("utf-16-be"),
    "padded": lambda text: ("\n\n \t" + text.replace("\n", " \n\n") + "\n\x1a").encode(),
    "no-break spaces": lambda text: text.replace("  ", "\xa0\xa0").encode(),
    "utf-32": lambda text: text.encode("utf-32"),
    "comment": lambda text: ("# modèle (\r" + text).encode(),
}


def nested(depth):
    model = parse("g (bool c) => (bool y) { y = Not(c) }")
    for level in range(depth):
        inner = helper.make_graph(model.graph.node, "body", [], model.graph.output)
        node = helper.make_node("If", ["c"], [f"y{level}"], then_branch=inner)
        del model.graph.node[:]
        model.graph.node.append(node)
        model.graph.output[0].name = f"y{level}"
    return model


def with_weights(*tensors):
    model = chain(1)
    model.graph.initializer.extend(tensors)
    return model


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("form", TEXT_MODELS)
def test_text_forms_equal_the_binary(reader, form, saved_as):
    source = reader.open(Path(write("model", SAVED_AS[saved_as](TEXT_MODELS[form]()))))
    assert onnx.printer.to_text(source.model) == onnx.printer.to_text(parse(GRAPH))


@pytest.mark.parametrize(("word", "code_page"), [("été", "cp1252"), ("лето", "cp1251")])
def test_text_in_a_code_page_is_refused_and_not_guessed_at(reader, word, code_page):
    path = write("a.json", f'["{word}"]'.encode(code_page))
    with pytest.raises(InputError, match=r"at byte 2\. Save it as UTF-8"):
        reader.values("g (string[1] x) => (string[1] y) { y = Identity(x) }", path)


@pytest.mark.parametrize("form", ["binary", "external data", "zip"])
def test_binary_forms(reader, form):
    source = reader.open(Path(write("model", MODELS[form]())))
    assert reader.store.get(source.model.graph.initializer[0]).tolist() == [0.5, 1.5, -2]
    assert not any(map(is_stored, walk.all_tensors(source.model)))
    assert source.notes == ()


def test_a_clean_model_comes_back_unchanged(reader):
    assert reader.open(random_graph(0, 60)).model == random_graph(0, 60)


@pytest.mark.parametrize("seed", range(10))
def test_shuffled_nodes_are_sorted(reader, seed):
    model = random_graph(seed, 40)
    order = random.Random(seed).sample(
        [node.name for node in model.graph.node], len(model.graph.node)
    )
    model.graph.node.sort(key=lambda node: order.index(node.name))
    source = reader.open(model)
    onnx.checker.check_model(source.model)
    assert "sorted" in source.notes[0]
    shuffled = [node.name for node in walk.all_nodes(model)]
    assert source.original_nodes == {name: (name, at) for at, name in enumerate(shuffled)}


def test_bodies_are_sorted_and_other_nodes_stay(reader):
    source = reader.open("""g (bool c) => (bool y, bool z) {
        z = Not(c)
        y = If(c) <then_branch = t () => (bool b) { b = Not(a) a = Not(late) }>
        late = Not(c)
    }""")
    assert [node.output[0] for node in walk.all_nodes(source.model)] == ["z", "late", "y", "a", "b"]


def test_missing_and_repeated_names(reader):
    model = chain(5)
    for node, name in zip(model.graph.node, ["a", "", "a", "a_2", ""], strict=True):
        node.name = name
    source = reader.open(model)
    names = [node.name for node in source.model.graph.node]
    assert names == ["a", "Asinh_1", "a_2_2", "a_2", "Neg_4"]
    assert [source.original_nodes[name] for name in names[1:3]] == [("", 1), ("a", 2)]


def test_names_that_are_not_utf8_become_text(reader):
    data = chain(2).SerializeToString().replace(b"t0", b"t\xe9").replace(b"n1", b"n\xff")
    source = reader.open(Path(write("model", data)))
    assert (source.model.graph.node[1].name, source.model.graph.node[1].input) == (
        r"n\xff",
        [r"t\xe9"],
    )


def test_what_only_the_checker_rejects_is_read(reader):
    model = parse("g (float[2] x) => (y) <float w = {1}> { y = com.acme.Odd<n = 3>(x, w) }")
    model.graph.node[0].attribute[0].ClearField("type")
    model.graph.initializer.append(model.graph.initializer[0])
    graph = reader.open(model).model.graph
    assert (len(graph.initializer), graph.node[0].attribute[0].type) == (1, onnx.AttributeProto.INT)


def test_bodies_may_nest_up_to_the_limit(reader):
    assert len(reader.open(nested(limits.BODY_DEPTH)).original_nodes) == limits.BODY_DEPTH + 1


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "i8", ml_dtypes.bfloat16, ml_dtypes.int4])
def test_large_tensors_go_to_the_store(reader, dtype, external):
    array = (np.arange(40_001) % 7).astype(dtype)
    model = with_weights(numpy_helper.from_array(array, "w"))
    model.graph.node.append(
        helper.make_node("Constant", [], ["c"], value=model.graph.initializer[0])
    )
    onnx.save(
        model, "m.onnx", save_as_external_data=external, location="é d", convert_attribute=True
    )
    tensors = list(walk.all_tensors(reader.open(Path("m.onnx")).model))
    assert [is_stored(tensor) for tensor in tensors] == [True, True]
    assert_same({"w": reader.store.get(tensors[1])}, {"w": array})
    assert len(list(reader.store.folder.iterdir())) == 1


@pytest.mark.parametrize("data_type", [TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT32])
def test_large_typed_fields_go_to_the_store(reader, data_type):
    model = with_weights(helper.make_tensor("w", data_type, [20_000], range(20_000)))
    (tensor,) = reader.open(model).model.graph.initializer
    assert is_stored(tensor)
    assert reader.store.get(tensor).tolist() == list(range(20_000))


def test_links_into_a_download_cache_are_followed(reader):
    write("blobs/1", MODELS["external data"]())
    Path("weights").rename("blobs/2")
    Path("snapshot").mkdir()
    Path("snapshot/model.onnx").symlink_to("../blobs/1")
    Path("snapshot/weights").symlink_to("../blobs/2")
    weight = reader.open(Path("snapshot/model.onnx")).model.graph.initializer[0]
    assert reader.store.get(weight)[0] == 0.5


@pytest.mark.parametrize("as_zip", [False, True])
def test_a_result_folder(reader, as_zip):
    write("top/model.onnx", MODELS["binary"]())
    for other in ("top/good.onnx", "top/more/model.onnx", "top/._model.onnx"):
        write(other, chain(1).SerializeToString())
    write("top/result.json", '{"tool": "onnx-reduce", "status": "reduced"}')
    for number in (10, 2):
        data_set(f"top/test_data_set_{number}", ["x", "k"])
    files = {str(path): path.read_bytes() for path in Path("top").rglob("*") if path.is_file()}
    path = Path(write("repro.zip", zipped(files)) if as_zip else "top")
    source = reader.open(path)
    assert source.result == {"tool": "onnx-reduce", "status": "reduced"}
    assert [folder.name for folder in source.data_sets] == ["test_data_set_2", "test_data_set_10"]
    assert_same(reader.values(path)[0], VALUES)


def test_a_zip_from_a_bug_report(reader):
    members = {
        "rapport é\\net.onnx.txt": MODELS["binary"](),
        "rapport é\\k.npz": zipped({}),
        "rapport é\\result.json": '{"tool": "another"}',
        "__MACOSX/rapport é/._net.onnx": b"\0\5",
    }
    source = reader.open(Path(write("report.zip", zipped(members))))
    assert source.result is None
    assert source.path.is_relative_to(reader.scratch)
    assert "'k.npz'" in source.notes[0]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("external", [False, True])
def test_memory_does_not_grow_with_the_weights(reader, pytestconfig, external):
    size = 64 * limits.MIB
    weight = TensorProto(name="w", data_type=TensorProto.UINT8, dims=[size], raw_data=bytes(size))
    if external:
        write("data", weight.raw_data)
        point_at(weight, "data", 0, size)
    path = Path(write("model", with_weights(weight).SerializeToString())).resolve()
    code = """if True:
        import re, sys
        from reducer.files.source import Path, Store, open_source
        peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
        before, folder = peak(), Path(sys.argv[2])
        open_source(Path(sys.argv[1]), Store(folder), folder)
        print(1024 * (peak() - before))"""
    command = [sys.executable, "-c", code, path, reader.store.folder]
    assert int(subprocess.check_output(command, cwd=pytestconfig.rootpath)) < size / 3
    assert [file.stat().st_size for file in reader.store.folder.iterdir()] == [size]
