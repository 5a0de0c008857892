"""One small model and one set of inputs, written in every format that we read."""

import base64
import io
import json
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path

import numpy as np
import onnx
from google.protobuf import json_format, text_format
from onnx import numpy_helper

from tests.graphs import parse

GRAPH = """
g (float[N,3] x, int64[2] k) => (float[N,2] y) <float[3] w = {0.5, 1.5, -2.0}, bool c = {1}> {
    scaled = Mul(x, w)
    picked = Gather<axis = 1>(scaled, k)
    y = If(c) <
        then_branch = yes () => (float[N,2] a) { a = Relu(picked) },
        else_branch = no () => (float[N,2] b) { b = Neg(picked) }
    >
}
"""
X = np.array([[0.1, -2.5, 3.0], [1e-8, 0.0, 7e20]], np.float32)
K = np.array([2, 0])
VALUES = {"x": X, "k": K}
PYTORCH = Path(__file__).resolve().with_name("pytorch")
LISTS = {"x": X.tolist(), "k": K.tolist()}


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(name)


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def npy(array):
    return saved(np.save, array)


def pb(array, name=None):
    return numpy_helper.from_array(array, name).SerializeToString()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            member = name if isinstance(name, zipfile.ZipInfo) else zipfile.ZipInfo(name)
            archive.writestr(member, content, method)
    return file.getvalue()


def safetensors(values, codes):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for (name, array), code in zip(values.items(), codes, strict=True):
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": code, "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def polygraphy(values):
    return {
        name: {"array": base64.b64encode(npy(array)).decode(), "polygraphy_class": "ndarray"}
        for name, array in values.items()
    }


def old_polygraphy(values):
    return {
        name: {
            "array": saved(np.savez, array).decode("latin-1"),
            "__polygraphy_encoded_ndarray": "polygraphy_serialized_json_type",
        }
        for name, array in values.items()
    }


def pickled_by_numpy(major, protocol):
    """The two releases differ only in a module's name, which these protocols spell as text."""
    data = pickle.dumps({"input": VALUES, "output": None}, protocol)
    old, new = b"numpy.core", b"numpy._core"
    return data.replace(new, old) if major == 1 else data.replace(old, new)


def data_set(folder, names):
    for number, (array, name) in enumerate(zip(VALUES.values(), names, strict=True)):
        write(f"{folder}/input_{number}.pb", pb(array, name))
    return [folder]


def blobs():
    for name, array in VALUES.items():
        write(f"blobs/0000000000/{name}.bin", array.tobytes())
    return ["blobs"]


# No name has a telling suffix, except where the content is bare bytes.
INPUTS = {
    "npz": lambda: [write("a", saved(np.savez, k=K, x=X))],
    "npz compressed": lambda: [write("a", saved(np.savez_compressed, **VALUES))],
    "npz positional": lambda: [write("a", saved(np.savez, X, K))],
    "npz with outputs": lambda: [write("a", saved(np.savez, y=X, scaled=X, **VALUES))],
    "npz for each": lambda: [write(n, saved(np.savez, **{n: a})) for n, a in VALUES.items()],
    "npz and npy": lambda: [write("a", saved(np.savez, x=X)), write("b", npy(K))],
    "npy in order": lambda: [write("a", npy(X)), write("b", npy(K))],
    "npy by stem": lambda: [write("k.npy", npy(K)), write("x.npy", npy(X))],
    "npy by name": lambda: ["k=" + write("é=1 b", npy(K)), "x=" + write("a", npy(X))],
    "npy of a dict": lambda: [write("a", npy(VALUES))],
    "safetensors": lambda: [write("a", safetensors(VALUES, ["F32", "I64"]))],
    "pb named": lambda: [write("a", pb(K, "k")), write("b", pb(X, "x"))],
    "pb in order": lambda: [write("a", pb(X)), write("b", pb(K))],
    "data set named": lambda: data_set("test_data_set_0", ["x", "k"]),
    "data set by number": lambda: data_set("set", ["other", None]),
    "polygraphy": lambda: [write("a", json.dumps([polygraphy(VALUES)], indent=4))],
    "polygraphy bare": lambda: [write("a", json.dumps(polygraphy(VALUES)))],
    "polygraphy old": lambda: [write("a", json.dumps([old_polygraphy(VALUES)]))],
    "polygraphy blobs": blobs,
    "json": lambda: [write("a", json.dumps(LISTS))],
    "json in order": lambda: [write("a", json.dumps(list(LISTS.values())))],
    "json for each": lambda: [f"{n}={write(n + '1', json.dumps(v))}" for n, v in LISTS.items()],
    **{
        f"pickle {protocol}": lambda p=protocol: [write("a", pickle.dumps({"input": VALUES}, p))]
        for protocol in range(6)
    },
    "pickle of numpy 1": lambda: [write("a", pickled_by_numpy(1, 3))],
    "pickle of numpy 2": lambda: [write("a", pickled_by_numpy(2, 3))],
    "pickle of a tuple": lambda: [write("a", pickle.dumps((X, K)))],
    "pickle ordered": lambda: [write("a", pickle.dumps(OrderedDict(VALUES)))],
    **{
        f"pytorch {name}": lambda name=name: [write("a", (PYTORCH / name).read_bytes())]
        for name in ("dict.pt", "tuple.pt", "old.pt", "plain.pkl")
    },
    "iree": lambda: [
        "2x3xf32=@" + write("input.0.bin", X.tobytes()),
        "2xi64=@" + write("input.1.bin.txt", K.tobytes()),
    ],
    "iree named": lambda: ["k=2xi64=2 0", "x=@" + write("a", npy(X))],
    "raw": lambda: [write("a.bin", X.tobytes()), write("b.bin", K.tobytes())],
}


def with_external_data():
    model = parse(GRAPH)
    weight = model.graph.initializer[0]
    write("weights", numpy_helper.to_array(weight).tobytes())
    weight.ClearField("float_data")
    weight.data_location = weight.EXTERNAL
    for key, value in (("location", "weights"), ("offset", "0"), ("length", "12")):
        weight.external_data.add(key=key, value=value)
    return model.SerializeToString()


TEXT_MODELS = {
    "onnxtxt": lambda: onnx.printer.to_text(parse(GRAPH)),
    "textproto": lambda: text_format.MessageToString(parse(GRAPH)),
    "json": lambda: json_format.MessageToJson(parse(GRAPH)),
}
MODELS = {
    **TEXT_MODELS,
    "binary": lambda: parse(GRAPH).SerializeToString(),
    "external data": with_external_data,
    "zip": lambda: zipped(
        {
            "report/model.onnx": parse(GRAPH).SerializeToString(),
            "report/result.json": '{"tool": "onnx-reduce"}',
            "report/test_data_set_0/input_0.pb": pb(X, "x"),
        }
    ),
}
