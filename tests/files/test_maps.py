"""Maps as outputs and inputs, as scikit-learn's converter writes them."""

import json
from pathlib import Path

import onnx
import pytest
from onnx import numpy_helper

CLASSIFIER = """
<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1]>
g (map(string, float[1]) input) => (int64[1,1] label, seq(map(KEY, float)) chances) {
    row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["width", "age", "height"]>(input)
    scaled = ai.onnx.ml.Scaler<offset = [0.5, 0.1, 0.2], scale = [2.0, 1.5, 3.0]>(row)
    scores = Softmax(scaled)
    label = ArgMax<axis = 1>(scores)
    chances = ai.onnx.ml.ZipMap<LABELS>(scores)
}"""
LABELS = {
    "int64": "classlabels_int64s = [9000, 7000, 8000]",
    "string": 'classlabels_strings = ["yes", "no", "peut-être"]',
}


def classifier(key="int64"):
    return onnx.parser.parse_model(CLASSIFIER.replace("KEY", key).replace("LABELS", LABELS[key]))


@pytest.mark.parametrize(
    ("prefix", "content"),
    [
        ("", json.dumps({"input": {"width": 2, "age": 0.5}}).encode()),
        ("", json.dumps({"width": 2, "age": 0.5}).encode()),
        ("input=", json.dumps({"width": 2, "age": 0.5}).encode()),
        ("", numpy_helper.from_dict({"width": 2.0, "age": 0.5}).SerializeToString()),
    ],
)
def test_a_map_from_a_file(reader, prefix, content):
    name = "a.json" if content.startswith(b"{") else "a.pb"
    Path(name).write_bytes(content)
    keys, values = reader.values(classifier(), prefix + name)[0]["input"]
    assert (keys.tolist(), values.tolist(), values.dtype) == (["age", "width"], [0.5, 2], "f4")


def test_expected_maps_from_json_have_whole_keys(reader):
    Path("a.json").write_text(json.dumps({"chances": [{9000: 0.5, 7000: 0.25}]}))
    ((keys, values),) = reader.expected(classifier(), "a.json")["chances"]
    assert (keys.tolist(), values.tolist()) == ([7000, 9000], [0.25, 0.5])
