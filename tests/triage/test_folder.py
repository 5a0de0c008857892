import pytest

from reducer.errors import InputError
from reducer.triage.folder import TriageFolder
from reducer.triage.job import JobResult
from reducer.triage.table import Row, group
from tests.report.records import released_record


@pytest.mark.parametrize("name", ["triage.json", "triage.md"])
def test_a_table_that_is_not_ours_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="is not ours"):
        TriageFolder(tmp_path)
    assert list(tmp_path.iterdir()) == [tmp_path / name]


def test_the_bundle_comes_from_the_member_that_reduced_furthest():
    def row(name, nodes, size):
        record = released_record(nodes_after=nodes, bytes_after=size)
        return Row(name, name, JobResult("reduced", "", record))

    (bug,) = group([row("a", 3, 10), row("b", 2, 90), row("c", 2, 50)])
    assert [each.model for each in bug.members] == ["c", "b", "a"]
