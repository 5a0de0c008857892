import numpy as np
import pytest

from reducer.errors import InputError
from reducer.search import user_edits
from tests import graphs

MODEL = """
g (float[2,4] x) => (float[2,4] y) {
    shared = Neg(x)
    own = Sin(shared)
    t = Cos(own)
    left, right = Split<axis=1, num_outputs=2>(t)
    swapped = Concat<axis=1>(right, left)
    y = Add(swapped, shared)
}"""


@pytest.fixture
def scene(tmp_path):
    return graphs.scene_of(graphs.make_case(graphs.parse(MODEL), tmp_path))


def test_a_cut_drops_only_what_nothing_else_needs(scene):
    case = user_edits.cut_tensors(scene, ["t"]).build()
    assert scene.case.node_names - case.node_names == {"Sin_own", "Cos_t"}
    assert (list(case.inputs), case.output_names) == (["x", "t"], ("y",))
    np.testing.assert_array_equal(graphs.evaluate(case)["y"], scene.recording.value("y"))


def test_a_node_with_several_outputs_is_cut_at_all_of_them(scene):
    with pytest.raises(InputError, match="Another output of Split_left"):
        user_edits.cut_tensors(scene, ["left"])
    both = user_edits.matching_tensors(scene, ["Split*"])
    assert user_edits.cut_tensors(scene, both).build().nodes == 3
