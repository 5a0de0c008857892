"""The summary, made from a record."""

from reducer.cli.summary import describe
from reducer.commands.result import Result

RECORD = {
    **dict.fromkeys(("nodes_before", "nodes_after", "bytes_before", "bytes_after", "checks"), 1),
    **dict.fromkeys(("nodes", "wrong_outputs", "notes", "other_failures", "files"), ()),
    **dict.fromkeys(("kind", "original_kind"), "error"),
    "status": "reduced",
    "backend": "ort",
    "reference": "ort:opt=none",
    "versions": {"backend": "1.2", "reference": "1.2"},
    "fault": None,
    "minimal": True,
    "third_opinion": {"summary": "The third opinion."},
}


def summary(folder, **keys):
    return describe(Result(folder, RECORD | keys))


def test_other_failures_are_cut_short(tmp_path):
    others = [{"summary": "error: " + "x" * 300}, {"summary": "error: brief"}]
    long, brief = (line for line in summary(tmp_path, other_failures=others) if "error:" in line)
    assert len(long) <= 100 and long.endswith("x…")
    assert brief == "  error: brief"


def test_a_verdict_gets_no_third_opinion(tmp_path):
    assert "The third opinion." in summary(tmp_path)
    for judge in ("the check command", "a run by hand"):
        assert "The third opinion." not in summary(tmp_path, backend=judge)


def test_two_sides_of_one_name_are_told_apart(tmp_path):
    def finding(**keys):
        return summary(tmp_path, status="agrees", inputs="given", **keys)[0].text

    assert finding().endswith("ort agrees with ort:opt=none.")
    assert finding(reference="ort").endswith("ort agrees with the reference.")
    releases = {"backend": "1.1", "reference": "1.2"}
    assert finding(reference="ort", versions=releases).endswith("ort 1.1 agrees with ort 1.2.")
