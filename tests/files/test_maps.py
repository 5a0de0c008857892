"""Maps as outputs and inputs, as scikit-learn's converter writes them."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import reducer
from reducer.commands.candidate_folder import CandidateFolder
from reducer.graph.maps import map_proto
from reducer.oracle.compare import Tolerance, compare
from reducer.workers.worker_main import in_output_order
from tests.report.results import run_script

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
SIMULATED = """
import onnx, onnxruntime

def compile(model, options):
    operators = {node.op_type for node in onnx.load(model).graph.node}
    return onnxruntime.InferenceSession(model), operators & {options["when"]}

def run(compiled, feeds):
    session, faulty = compiled
    return [spoil(value, faulty) for value in session.run(None, feeds)]

def spoil(value, faulty):
    if isinstance(value, list):
        if not faulty:
            return value
        return [{key: chance + 0.25 for key, chance in row.items()} for row in value]
    return value + 1 if value.dtype.kind == "f" and "DictVectorizer" in faulty else value
"""


def classifier(key="int64"):
    return onnx.parser.parse_model(CLASSIFIER.replace("KEY", key).replace("LABELS", LABELS[key]))


@pytest.mark.parametrize("keys", [(9000, 7000), ("yes", "no")])
def test_keys_are_exact_and_values_have_a_tolerance(keys):
    def difference(*entries):
        sides = [[dict(zip(keys, (0.25, 0.75), strict=True))]], [[dict(entries)]]
        return compare(*(in_output_order(side, ["y"])[0] for side in sides), Tolerance())

    first, second = keys
    assert difference((second, 0.75), (first, 0.25001)) is None
    assert difference((first, 0.26), (second, 0.75)).summary.startswith("1 of 2 elements")
    assert difference((first + type(first)(1), 0.25), (second, 0.75))
    assert difference((first, 0.25))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "when"), [("int64", "ZipMap"), ("string", "ZipMap"), ("int64", "DictVectorizer")]
)
def test_a_fault_is_reduced_and_its_script_shows_it(tmp_path, key, when):
    (tmp_path / "simulated.py").write_text(SIMULATED)
    backend = f"{tmp_path / 'simulated.py'}:when={when}"
    result = reducer.reduce(classifier(key), backend=backend, output=tmp_path / "out", jobs=1)
    assert [node.op_type for node in onnx.load(result.folder / "model.onnx").graph.node] == [when]
    assert result.record["verified"]
    assert run_script(result.folder).returncode == 1
    assert run_script(result.folder, "when=Nothing").returncode == 0
    assert reducer.check(result.folder, backend="ort", repeat=1).status == "agrees"


@pytest.mark.slow
def test_a_function_takes_and_gives_dicts(tmp_path):
    fed = []

    def backend(model, feeds):
        fed.append(feeds)
        return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)

    given = {"input": {"width": 2.0, "age": 0.5}}
    assert reducer.check(classifier("string"), backend=backend, inputs=given).status == "agrees"
    assert fed[0] == given


@pytest.mark.parametrize(
    ("prefix", "content"),
    [
        ("", json.dumps({"input": {"width": 2, "age": 0.5}}).encode()),
        ("", json.dumps({"width": 2, "age": 0.5}).encode()),
        ("input=", json.dumps({"width": 2, "age": 0.5}).encode()),
        (
            "",
            map_proto({"width": 2.0, "age": 0.5}, "", onnx.TensorProto.STRING).SerializeToString(),
        ),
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


def test_generated_keys_are_the_vocabulary(reader):
    keys, values = reader.values(classifier())[0]["input"]
    assert keys.tolist() == ["age", "height", "width"]
    assert values.dtype == np.float32 and len(set(values)) == 3


def test_a_manual_candidate_holds_its_maps(reader, tmp_path):
    source = reader.open(classifier("string"))
    chances = [[np.array(["no", "yes"], object), np.float32([0.25, 0.75])]]
    feeds = {"input": {"age": np.array(2, "f")}}
    expected = {"label": np.int64([[0]]), "chances": chances}
    (folder := CandidateFolder(tmp_path)).offer(source.path, feeds, expected)
    model = folder.path / "model.onnx"
    assert [part.tolist() for part in reader.values(model)[0]["input"]] == [["age"], [2]]
    ((keys, values),) = reader.expected(model, folder.path / "test_data_set_0")["chances"]
    assert (keys.tolist(), values.tolist()) == (["no", "yes"], [0.25, 0.75])
