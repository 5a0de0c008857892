"""repro.py reads what a result holds without onnx, and must get the very same values."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from reducer.graph.case import Case
from reducer.graph.save import write_values
from reducer.graph.store import Store
from reducer.report import read_pb

NUMBERS = sorted({*read_pb.NUMPY_TYPES, *read_pb.ML_DTYPES} & {*helper.get_all_tensor_dtypes()})
FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)


def written_and_read(folder, declared, value):
    store, info = Store(folder / "store"), helper.make_value_info("x/模型", declared)
    constant = helper.make_tensor("w", TensorProto.FLOAT, [], [1])
    inputs = [helper.make_value_info("w", FLOATS), info]
    model = helper.make_model(helper.make_graph([], "g", inputs, [info], [constant]))
    onnx.save(model, folder / "model.onnx")
    handles = {info.name: value if isinstance(value, TensorProto) else store.put_value(value)}
    write_values(folder, "input", [info], Case(model, handles, store).feeds())
    fed, outputs = read_pb.declared(folder / "model.onnx")
    assert list(fed) == list(outputs) == [info.name]
    return read_pb.values(folder, "input", fed)[info.name]


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5), (40_001,)])
def test_every_type_of_number(tmp_path, shape):
    for code in NUMBERS:
        dtype = helper.tensor_dtype_to_np_dtype(code)
        array = np.array(np.random.default_rng(0).integers(-2, 2, shape)).astype(dtype)
        read = written_and_read(tmp_path, helper.make_tensor_type_proto(code, None), array)
        assert (read.dtype, read.shape, read.tobytes()) == (dtype, shape, array.tobytes())


def test_numbers_that_a_user_saved_in_typed_fields(tmp_path):
    tensor = helper.make_tensor("x", TensorProto.FLOAT, [2], [1.5, -2])
    assert written_and_read(tmp_path, FLOATS, tensor).tolist() == [1.5, -2]


def test_strings_sequences_optionals_and_maps(tmp_path):
    words, numbers = np.array(["", "é"], object), np.array([1, 2], "f")
    strings = helper.make_tensor_type_proto(TensorProto.STRING, None)
    assert written_and_read(tmp_path, strings, words).tolist() == ["", "é"]
    sequence = helper.make_sequence_type_proto(FLOATS)
    for declared in (sequence, helper.make_optional_type_proto(sequence)):
        assert np.array_equal(written_and_read(tmp_path, declared, [numbers] * 3), [numbers] * 3)
        assert written_and_read(tmp_path, declared, []) == []
    assert written_and_read(tmp_path, helper.make_optional_type_proto(FLOATS), None) is None
    by_word = helper.make_map_type_proto(TensorProto.STRING, FLOATS)
    assert written_and_read(tmp_path, by_word, [words, numbers]) == {"": 1, "é": 2}
    rows = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.INT64, FLOATS))
    assert written_and_read(tmp_path, rows, [[np.array([-7, 3]), numbers]]) == [{-7: 1, 3: 2}]
