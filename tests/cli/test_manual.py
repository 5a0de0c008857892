"""`--manual`, with the test as the person: to it, a candidate fails if it holds a Sin."""

import numpy as np
import onnx
import onnxruntime
import pytest

from tests import graphs
from tests.cli.command import Place, finish

pytestmark = pytest.mark.slow


def interview(place, *more, override=None):
    """Answers truthfully, but for the questions that `override` numbers. None ends the input."""
    process, asked = place.start(*place.arguments("--manual", *more)), []
    for line in process.stdout:
        if line.startswith("Question"):
            model = onnx.load(place.folder / "candidate" / "model.onnx")
            asked.append(tuple(node.name for node in model.graph.node))
            assert_runs_as_expected(place.folder / "candidate")
            truth = "yes" if any(node.op_type == "Sin" for node in model.graph.node) else "no"
            if (answer := (override or {}).get(len(asked), truth)) is None:
                break
            print(answer, file=process.stdin, flush=True)
    return asked, finish(process)


def assert_runs_as_expected(folder):
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    feeds, expected = dict(np.load(folder / "inputs.npz")), dict(np.load(folder / "expected.npz"))
    assert expected
    for got, wanted in zip(session.run(list(expected), feeds), expected.values(), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4)
    assert onnx.load_tensor(folder / "test_data_set_0" / "input_0.pb").name == next(iter(feeds))


@pytest.fixture
def short(tmp_path):
    return Place(tmp_path).holding(graphs.chain(16, {13: "Sin"}))


@pytest.mark.parametrize("bad", [0, 317, 499])
def test_a_500_node_chain_takes_at_most_15_questions(tmp_path, bad):
    place = Place(tmp_path).holding(graphs.chain(500, {bad: "Sin"}))
    asked, done = interview(place)
    assert done.returncode == 0 and place.node_names == [f"n{bad}"]
    assert len(asked) == len(set(asked)) <= 15
    assert not (place.folder / "candidate").exists()


def test_undo_takes_back_a_yes_and_a_no(short):
    # The first 8 nodes work, as do the first 12; the first 14 fail.
    asked, done = interview(short, override={2: "yes", 3: "undo", 6: "no", 7: "undo"})
    assert (asked[3], asked[7]) == (asked[1], asked[5]) and "n13" in asked[5]
    assert done.returncode == 0 and short.node_names == ["n13"]


def test_the_end_of_input_keeps_the_best_and_resuming_asks_nothing_twice(short):
    first, done = interview(short, override={4: "no", 5: "undo", 6: None})
    assert done.returncode == 0 and not short.record["minimal"]
    (short.folder / "candidate").mkdir()
    (short.folder / "candidate" / "device.log").write_text("mine")
    second, done = interview(short, "--resume")
    assert second[0] == first[3], "the answer that was taken back is asked for again"
    assert not set(second) & set(first[:3]) and short.node_names == ["n13"]
    assert [path.name for path in (short.folder / "candidate").iterdir()] == ["device.log"]


def test_a_skipped_candidate_is_worked_around(short):
    _, done = interview(short, override={1: "skip\nundo\nperhaps\ny", 4: "skip"})
    assert done.returncode == 0 and short.node_names == ["n13"]


def test_others_files_are_not_overwritten(short):
    theirs = short.folder / "candidate" / "model.onnx"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("mine")
    done = short.reduce("--manual", stdin="yes\n")
    assert done.returncode == 2 and "not ours" in done.stderr and theirs.read_text() == "mine"
