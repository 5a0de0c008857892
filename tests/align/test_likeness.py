"""The measure of likeness, the index, and what exporters note on a node."""

import numpy as np
import pytest
from onnx import NodeProto

from reducer.align.layout import Layout
from reducer.align.likeness import MOST_FOUND, Sketch, ValueIndex, relative_error
from reducer.graph.provenance import module_of, source_line_of

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("right", "other", "error"),
    [
        ([3, 4], [3, 5], 0.2),
        ([3, 4, -3e38], [3, 5, -1e4], 0.2),
        ([3, 4, np.nan, np.inf], [3, 5, np.nan, np.inf], 0.2),
        ([3, 7e4], [3, np.inf], np.inf),
        ([3, 4], [3, np.nan], np.inf),
        ([-2e4], [-3e4], 0.5),
        ([0, 0], [0, 1], 1),
        ([1], [1, 1], np.inf),
    ],
)
def test_masks_hide_no_error_and_make_none(right, other, error):
    assert relative_error(np.float32(right), np.float32(other)) == pytest.approx(error)


def test_the_index_offers_a_few_of_many_even_for_a_transposed_value():
    values = {f"t{at}": RNG.standard_normal((4, 5, 6)) for at in range(2000)}
    index = ValueIndex(values)
    noisy = values["t700"] + 0.05 * RNG.standard_normal((4, 5, 6))
    for value, tolerance in ((noisy, 0.15), (values["t700"].transpose(2, 0, 1), 1e-4)):
        near = index.near(Sketch(value), tolerance)
        assert "t700" in near and len(near) <= 2 * MOST_FOUND


@pytest.mark.parametrize("shape", [(1, 4, 2, 3), (4, 3, 2), (6, 4), (3, 1, 2, 4, 1)])
def test_each_arrangement_can_be_undone(shape):
    partner = RNG.standard_normal((1, 2, 3, 4))
    layouts = list(Layout().arrangements(partner, np.empty(shape)))
    assert len(layouts) == (1 if shape == (6, 4) else 2)
    for layout in layouts:
        own = layout.applied(partner, partner.dtype)
        assert own.shape == shape and np.array_equal(layout.undone(own, partner), partner)


def test_the_torchscript_exporter_names_the_module_and_the_line():
    trace = "/env/torch/nn/modules/conv.py(543): forward\n/project/net.py(12): forward\n"
    node = NodeProto(name="/layer1/layer1.0/conv1/Conv", doc_string=trace)
    assert (module_of(node), source_line_of(node)) == ("layer1.0.conv1", "net.py:12")
    assert module_of(NodeProto(name="/Add")) == module_of(NodeProto(name="Add_3")) == ""
