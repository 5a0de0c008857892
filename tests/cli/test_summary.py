"""The summary, made from a record."""

from reducer.cli.summary import describe
from reducer.commands.result import Result
from tests.report.records import released_json, released_record

RECORD = released_json()
OPINION = RECORD["third_opinion"]["summary"]


def summary(folder, **keys):
    return describe(Result(folder, released_record(**keys)))


def test_other_failures_are_cut_short(tmp_path):
    others = [{"kind": "error", "summary": f"error: {text}"} for text in ("x" * 300, "brief")]
    long, brief = (line for line in summary(tmp_path, other_failures=others) if "error:" in line)
    assert len(long) <= 100 and long.endswith("x…")
    assert brief == "  error: brief"


def test_a_verdict_gets_no_third_opinion(tmp_path):
    assert OPINION in summary(tmp_path)
    for judge in ("the check command", "a run by hand"):
        assert OPINION not in summary(tmp_path, backend=judge)


def test_two_sides_of_one_name_are_told_apart(tmp_path):
    def finding(**keys):
        return summary(tmp_path, status="agrees", inputs="given", **keys)[0].text

    assert finding().endswith("ort agrees with ort:opt=none.")
    assert finding(reference="ort").endswith("ort agrees with the reference.")
    releases = RECORD["versions"] | {"backend": "1.1", "reference": "1.2"}
    assert finding(reference="ort", versions=releases).endswith("ort 1.1 agrees with ort 1.2.")
