"""The layer's interface with a store and defaults filled in, and values as plain arrays."""

from pathlib import Path

import numpy as np
import onnx

from reducer.files.source import open_source
from reducer.graph.store import Store
from reducer.inputs.expected import read_expected
from reducer.inputs.sets import input_sets
from tests.graphs import parse


class Reader:
    def __init__(self, folder):
        self.store, self.scratch = Store(folder / "store"), folder / "scratch"

    def open(self, model):
        """From a path, a ModelProto, or the text of a graph."""
        if isinstance(model, str):
            model = parse(model)
        if isinstance(model, onnx.ModelProto):
            Path("modèle 1.onnx").write_bytes(model.SerializeToString())
            model = Path("modèle 1.onnx")
        return open_source(model, self.store, self.scratch)

    def sets(self, model, *inputs, shapes=None, ranges=None, seed=0, **more):
        options = {"shapes": shapes or {}, "ranges": ranges or {}, "seed": seed, **more}
        return list(input_sets(self.open(model), self.store, inputs=inputs, **options))

    def values(self, model, *inputs, **options):
        return [self.arrays(each.case.inputs) for each in self.sets(model, *inputs, **options)]

    def expected(self, model, spec, position=0):
        sets = read_expected(self.open(model), spec, self.store)
        return sets[position if sets[1:] else 0].outputs

    def arrays(self, handles):
        return {name: self.store.get_value(handle) for name, handle in handles.items()}


def assert_same(found, wanted):
    """Names, order, types, shapes and bits."""
    assert list(found) == list(wanted)
    for name, array in wanted.items():
        assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape), name
        assert np.asarray(found[name]).tobytes() == array.tobytes(), name
