import contextlib
import itertools

import onnx
import pytest

from tests.adapters.hosted import Hosted, require


@pytest.fixture(scope="package")
def host(tmp_path_factory):
    """`host(name)` is that adapter's process, which the tests here share."""
    started = {}
    with contextlib.ExitStack() as stack:

        def start(name):
            require(name)
            if name not in started:
                started[name] = stack.enter_context(Hosted(name, tmp_path_factory.mktemp(name)))
            return started[name]

        yield start


@pytest.fixture
def save(tmp_path):
    """`save(graph)` writes a graph given in ONNX's text syntax, and returns its path."""
    numbers = itertools.count()

    def write(graph, opset=17, edit=None):
        imports = f'"": {opset}' + (', "my": 1' if "my." in graph else "")
        header = f"<ir_version: {10 if opset > 18 else 7}, opset_import: [{imports}]>"
        model = onnx.parser.parse_model(f"{header} g {graph}")
        if edit:
            edit(model)
        path = tmp_path / f"model{next(numbers)}.onnx"
        onnx.save(model, path)
        return str(path)

    return write
