import onnx
import pytest

from reducer.graph.clutter import drop_private_notes, messages_in
from tests.files.formats import GRAPH
from tests.graphs import parse


def noted(text):
    """With the text in every place that can hold a note, and a harmless entry beside it."""
    model = parse(GRAPH)
    model.producer_name = model.graph.name = text
    for message in messages_in(model):
        if hasattr(message, "doc_string"):
            message.doc_string = text
        if hasattr(message, "metadata_props"):
            message.metadata_props.add(key="stack_trace", value=text)
            message.metadata_props.add(key="layer", value="3")
    return model


@pytest.mark.parametrize(
    "text",
    [
        "/data/some one/secret plan/net.py(12): forward",
        'File "D:\\some one\\secret plan\\net.py", line 3',
        "converted from ../secret plan/net.pb",
        "secret work by alice",
    ],
)
def test_a_private_note_goes_whole(text):
    drop_private_notes(model := noted(text), lambda text: "alice" in text)
    assert b"secret" not in model.SerializeToString()
    assert [each.key for each in model.graph.node[0].metadata_props] == ["layer"]
    onnx.checker.check_model(model)


def test_other_notes_stay():
    drop_private_notes(model := noted("a classifier"), lambda text: False)
    assert model == noted("a classifier")
