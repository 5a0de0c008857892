"""The user's tensors: formats, matching, conversions and refusals."""

import io
import json
import os
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

from reducer.errors import InputError
from reducer.files import limits
from reducer.graph.save import value_proto
from reducer.inputs.sets import read_data_set
from tests.files import formats
from tests.files.formats import GRAPH, INPUTS, LISTS, VALUES, K, X, npy, pb, saved, write
from tests.files.reading import assert_same
from tests.files.test_source import SAVED_AS
from tests.graphs import parse

BF16 = ml_dtypes.bfloat16
Y = X[:, :2].copy()


def taking(declared):
    return f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}"


def npz(name="a.npz", **arrays):
    return write(name, saved(np.savez, **arrays))


def refusal(reader, model, *inputs, **options):
    with pytest.raises(InputError) as caught:
        reader.sets(model, *inputs, **options)
    return str(caught.value)


@pytest.mark.parametrize("form", INPUTS)
def test_each_format_equals_the_clean_npz(reader, form):
    (clean,) = reader.sets(GRAPH, npz(**VALUES))
    (found,) = reader.sets(GRAPH, *INPUTS[form]())
    assert_same(reader.arrays(found.case.inputs), VALUES)
    assert (found.case.inputs, found.notes, found.generated) == (clean.case.inputs, (), False)


@pytest.mark.parametrize("saved_as", [name for name in SAVED_AS if "comment" not in name])
@pytest.mark.parametrize(
    "content", [LISTS, [formats.polygraphy(VALUES)]], ids=["lists", "polygraphy"]
)
def test_json_as_people_save_it(reader, content, saved_as):
    path = write("a.json", SAVED_AS[saved_as](json.dumps(content, indent=2)))
    assert_same(reader.values(GRAPH, path)[0], VALUES)


def test_mappings_and_paths_from_python(reader):
    for spec in (VALUES, LISTS, Path(npz(**VALUES))):
        assert_same(reader.values(GRAPH, spec)[0], VALUES)


@pytest.mark.parametrize(
    "dtype", [BF16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.int4]
)
@pytest.mark.parametrize("encode", [npy, pb, pickle.dumps, lambda a: json.dumps(a.tolist())])
def test_types_that_numpy_lacks(reader, dtype, encode):
    array = np.array([1, -2, 6], dtype)
    model = parse(taking("float[3]"))
    model.graph.input[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    assert_same(reader.values(model, write("a", encode(array)))[0], {"x": array})


@pytest.mark.parametrize("name", ["a.bin", "a.dat", "a"])
@pytest.mark.parametrize("ids", [[49], [101, 2023, 102], [91, 2023]])
def test_raw_integers_are_not_taken_for_text(reader, name, ids):
    path = write(name, np.array(ids, "<i4").tobytes())
    assert reader.values(taking("int32[N]"), path)[0]["x"].tolist() == ids


def test_raw_int4_is_packed(reader):
    (values,) = reader.values(taking("int4[3]"), write("a.bin", b"\xe1\x06"))
    assert values["x"].tolist() == [1, -2, 6]


@pytest.mark.parametrize("data", [b"[1,2", b"{}}}", b"abcd", b"\x80\x04}q"])
def test_raw_bytes_that_look_like_something_else(reader, data):
    assert reader.values(taking("uint8[4]"), write("a.bin", data))[0]["x"].tobytes() == data


@pytest.mark.parametrize("dtype", [str, object, bytes])
@pytest.mark.parametrize("encode", [npy, pickle.dumps])
def test_strings(reader, dtype, encode):
    words = ["é".encode(), b"b c"] if dtype is bytes else ["é", "b c"]
    (values,) = reader.values(taking("string[2]"), write("a", encode(np.array(words, dtype))))
    assert values["x"].tolist() == ["é", "b c"]


@pytest.mark.parametrize("encode", [npy, pickle.dumps, lambda array: pickle.dumps(array, 5)])
@pytest.mark.parametrize(
    ("declared", "given", "wanted", "note"),
    [
        ("float[2,3]", X.astype("f8"), X, "from float64 to float32"),
        ("float[2,3]", np.asfortranarray(X), X, "Fortran order"),
        ("float[2,3]", X.astype(">f4"), X, "big-endian"),
        ("float[N,2,3]", X, X[None], "reshaped from [2, 3] to [1, 2, 3]"),
        ("int64[2]", K.astype("i4"), K, "from int32 to int64"),
        ("int64[2]", K.astype("f4"), K, "from float32 to int64"),
        ("uint8[2]", K, K.astype("u1"), "from int64 to uint8"),
        ("bool[2]", K // 2, K > 0, "to bool"),
        ("float[1]", np.float32(2), np.array([2], "f"), "reshaped"),
        ("float", np.array([2], "f"), np.array(2, "f"), "reshaped"),
        ("bfloat16[1]", np.array([0.1], "f"), np.array([0.1], BF16), "to bfloat16"),
    ],
)
def test_harmless_conversions_are_made_and_told(reader, encode, declared, given, wanted, note):
    (found,) = reader.sets(taking(declared), write("a", encode(given)))
    assert_same(reader.arrays(found.case.inputs), {"x": wanted})
    assert note in found.notes[0] and "'x'" in found.notes[0]


@pytest.mark.parametrize(
    ("declared", "given", "told"),
    [
        ("int64[1]", np.array([1.5]), "expected int64[1], found float64[1] with values"),
        ("int64[1]", np.array([np.nan]), "such as nan"),
        ("int64[1]", np.array([2.0**63]), "cannot hold"),
        ("int64[1]", np.array([2**63], "u8"), "cannot hold"),
        ("int32[1]", np.array([2**31]), "such as 2147483648"),
        ("uint8[1]", np.array([-1], "i1"), "such as -1"),
        ("int4[1]", np.array([8]), "such as 8"),
        ("bool[1]", np.array([2]), "such as 2"),
        ("float[1]", np.array([1e39]), "such as 1e+39"),
        ("float[1]", np.array([2**24 + 1]), "such as 16777217"),
        ("float[1]", np.array([1j]), "found complex128[1]"),
        ("float[1]", np.array(["1"]), "found string[1]"),
        ("float16[1]", np.array([7e4], "f"), "such as 70000"),
        ("float8e4m3fn[1]", np.array([0.3], "f"), "cannot hold"),
        ("bfloat16[1]", np.array([256], "u2"), "bit patterns"),
        ("string[1]", np.array([1]), "expected string[1], found int64[1]"),
        ("float[3,2]", X, "expected float32[3,2], found float32[2,3]"),
        ("float[A,B]", X[0], "found float32[3]"),
        ("float[2,2]", [[1, 2], [3]], "unequal length"),
        ("float[2]", [1, None], "no value"),
        ("float[2]", [1, "a"], "strings among numbers"),
        ("int64[1]", [2**70], "beyond 64 bits"),
        ("int64[2]", [2**53 + 1, 1.0], "cannot hold"),
    ],
)
def test_what_is_lossy_or_ambiguous_is_refused(reader, declared, given, told):
    message = refusal(reader, taking(declared), write("a.pkl", pickle.dumps({"x": given})))
    assert message.startswith("a.pkl: input 'x': ") and told in message


@pytest.mark.parametrize(
    ("specs", "told"),
    [
        (lambda: ["absent.npz"], "absent.npz: there is no such file"),
        (lambda: [npz(x=X, kk=K)], "'kk'"),
        (lambda: [npz(data=X)], "'data'"),
        (lambda: ["z=" + write("a", npy(X))], "no input 'z'"),
        (lambda: [write("a", saved(np.savez, X, K, K))], "3 unnamed tensors for 2 inputs"),
        (lambda: [write("a", npy(np.ones(5)))], "fits no input"),
        (lambda: [write("a.bin", bytes(48 + 1))], "raw bytes"),
        (lambda: ["x=" + write("a.bin", bytes(16))], "a multiple of 12 bytes"),
        (lambda: ["x=3x3xf32=@" + write("a.bin", bytes(24))], "takes 36 bytes"),
        (lambda: ["x=" + write("a.csv", "1,2,3\n4,5,6\n")], "not JSON"),
        (lambda: ["x=" + write("a.pb", pb(X)[:-6])], "truncated"),
        (lambda: ["x=" + write("a", npy(X)[:-12])], "truncated"),
        (lambda: [write("a.npz", "version https://git-lfs.github.com/spec/v1\n")], "git lfs"),
        (lambda: [write("a.json", '{"x": [[1, 2, 3]],\n "k": [1, 2,]}')], "line 2"),
        (lambda: [write("a.json", '{"k": [1, 2], "k": [0, 0]}')], "more than once"),
        (lambda: [write("a.json", "[" * 10**6)], "nest more than 100"),
    ],
)
def test_bad_specs(reader, specs, told):
    assert told in refusal(reader, GRAPH, *specs())


def test_a_tensor_that_fits_two_inputs_is_refused(reader):
    model = "g (float[2,3] a, float[2,3] b) => (y) { y = Sub(a, b) }"
    assert "any of 'a', 'b'" in refusal(reader, model, write("t.npy", npy(X)))


def test_a_stem_that_matches_by_chance_does_not_reorder(reader):
    model = "g (float[1] input_1, float[1] input_2) => (y) { y = Sub(input_1, input_2) }"
    files = [write(f"input_{n}.npy", npy(np.array([n], "f"))) for n in (0, 1)]
    assert reader.values(model, *files) == [{"input_1": 0, "input_2": 1}]


def test_raw_bytes_with_two_open_sizes_need_a_shape(reader):
    model, path = taking("float[A,B]"), write("a.bin", X.tobytes())
    assert "--shape" in refusal(reader, model, path)
    assert_same(reader.values(model, path, shapes={"x": (2, 3)})[0], {"x": X})


def test_a_header_that_claims_too_much_allocates_nothing(reader):
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**12, 3)}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    assert "the limit is 4 GiB" in refusal(reader, GRAPH, write("a.npy", file.getvalue()))


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("made by the pickle",)


@pytest.mark.parametrize(
    "encode",
    [
        pickle.dumps,
        npy,
        lambda held: saved(np.savez, x=held),
        lambda held: json.dumps(formats.polygraphy({"x": held})),
    ],
)
def test_pickles_run_no_code(reader, encode):
    path = write("a", encode(np.array([MakesFolder()], object)))
    assert "mkdir" in refusal(reader, GRAPH, path)
    assert not Path("made by the pickle").exists()


def test_pickles_that_hold_themselves_or_multiply(reader, monkeypatch):
    monkeypatch.setattr(limits, "LISTED_VALUES", 10_000)
    endless, doubled = [], [1.0]
    endless.append(endless)
    for _ in range(30):
        doubled = [doubled, doubled]
    assert "nests" in refusal(reader, GRAPH, write("a", pickle.dumps({"x": endless})))
    assert "lists more than" in refusal(reader, GRAPH, write("a", pickle.dumps({"x": doubled})))


def test_a_pickle_that_builds_many_arrays_from_one_part(reader):
    reduced = np.zeros(100_000, "u1").__reduce__()

    class Twin:
        def __reduce__(self):
            return reduced

    path = write("a", pickle.dumps([Twin() for _ in range(100)], 2))
    assert "far more than the file" in refusal(reader, GRAPH, path)


def test_an_input_named_input(reader):
    model = "g (float[2,3] input) => (output) { output = Neg(input) }"
    for content in ({"input": X}, {"input": {"input": X}, "output": {"output": -X}}):
        assert_same(reader.values(model, write("a", pickle.dumps(content)))[0], {"input": X})


def test_several_sets_keep_their_order_and_complete_ones_come_first(reader):
    runs = write(
        "runs.json", json.dumps([formats.polygraphy({"x": X * n, "k": K}) for n in (2, 3)])
    )
    sets = reader.sets(GRAPH, npz(x=X), runs)
    assert [(each.origin, each.position) for each in sets[:3]] == [
        ("runs.json, set 1", 1),
        ("runs.json, set 2", 2),
        ("a.npz, the rest generated from seed 0 (random values)", 0),
    ]
    assert_same(reader.arrays(sets[1].case.inputs), {"x": X * 3, "k": K})
    assert_same({"x": reader.arrays(sets[2].case.inputs)["x"]}, {"x": X})
    assert sets[2].generated and sets[2].notes == ("Generated 'k' (int64[2]).",)


def test_data_sets_beside_the_model_are_found(reader):
    INPUTS["data set named"]()
    assert [each.origin for each in reader.sets(GRAPH)] == ["test_data_set_0"]
    steered = reader.sets(GRAPH, shapes={"x": (5, 3)})[0]
    assert steered.generated and "test_data_set_0 is not used" in steered.notes[0]


def test_data_sets_that_do_not_fit(reader):
    INPUTS["data set named"]()
    assert "input_1.pb" in refusal(reader, taking("float[1]"))
    write("their owner.onnx", formats.MODELS["binary"]())
    assert "another model's" in reader.sets(taking("float[1]"))[0].notes[0]


def test_a_file_within_the_models_zip(reader):
    members = {"m.onnx": formats.MODELS["binary"](), "in.npz": saved(np.savez, **VALUES)}
    archive = Path(write("report.zip", formats.zipped(members)))
    assert_same(reader.values(archive, "in.npz")[0], VALUES)


def test_initializers_that_are_inputs_may_be_overridden(reader):
    model = parse(GRAPH)
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [3]))
    (found,) = reader.sets(model, npz(**VALUES, w=X[0], spare=K))
    assert list(found.case.inputs) == ["x", "k"]
    defaults = {tensor.name: tensor for tensor in found.case.model.graph.initializer}
    assert_same(reader.arrays({"w": defaults["w"]}), {"w": X[0]})
    assert "Ignored 'spare'" in found.notes[0]


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        ("float[N,3]", np.tile(X, (2000, 1))),
        ("float[0]", np.zeros(0, "f")),
        ("seq(float[N,3])", [X, X[:1]]),
        ("seq(float[N,3])", [np.tile(X, (2000, 1))]),
        ("seq(float[N,3])", []),
        ("optional(float[N,3])", X),
        ("optional(float[N,3])", None),
        ("optional(seq(float[N,3]))", [X]),
    ],
)
@pytest.mark.parametrize("name", ["x", ""])
def test_data_sets_read_back_what_we_write(reader, declared, value, name):
    model, handle = parse(taking(declared)), reader.store.put_value(value)
    proto = value_proto(value, name, model.graph.input[0].type)
    write("test_data_set_0/input_0.pb", proto.SerializeToString())
    assert read_data_set(Path("test_data_set_0"), model.graph.input, "input", reader.store) == {
        "x": handle
    }
    assert reader.sets(model)[0].case.inputs == {"x": handle}


def run_results(*runners):
    def iteration(array):
        lazy = {"values": formats.polygraphy({"y": array})["y"], "polygraphy_class": "LazyArray"}
        return {"outputs": {"picked": lazy, "y": lazy}, "polygraphy_class": "IterationResult"}

    runs = [[runner, [iteration(-Y), iteration(Y)]] for runner in runners]
    return write("a", json.dumps({"lst": runs, "polygraphy_class": "RunResults"}))


@pytest.mark.parametrize(
    "spec",
    [
        lambda: npz(y=Y.astype("f8"), **VALUES),
        lambda: write("oracle.pkl", pickle.dumps({"input": VALUES, "output": {"y": Y}})),
        lambda: write("oracle.pkl", pickle.dumps({"input": VALUES, "output": [Y]})),
        lambda: write("set/output_0.pb", pb(Y)),
        lambda: Path(write("set/output_0.pb", pb(Y))).parent,
        lambda: "2x2xf32=@" + write("a.bin", Y.tobytes()),
        lambda: run_results("onnxrt"),
        lambda: {"y": Y},
    ],
)
def test_expected_outputs(reader, spec):
    assert_same(reader.expected(GRAPH, spec(), position=1), {"y": Y})


def test_expected_outputs_that_are_unclear(reader):
    with pytest.raises(InputError, match="several runners"):
        reader.expected(GRAPH, run_results("trt", "onnxrt"))
    with pytest.raises(InputError, match="'y'"):
        reader.expected(GRAPH, npz(**VALUES))
