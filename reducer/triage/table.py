"""Groups outcomes into bugs, and makes the table: triage.json. See docs/reference/triage.md."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from reducer.report.result import TOOL, Record, Reduced
from reducer.report.sameness import bug_identity
from reducer.triage.job import JobResult, Status

FORMAT = 1
OTHERS: Mapping[Status, str] = {
    "agrees": "Agree",
    "rounding": "Differ only by rounding",
    "unconfirmed": "Failed once, but not again",
    "untested": "Not tested, as no node ran on the device",
    "unreadable": "Could not be read or run",
    "failed": "No verdict, to be tried again",
    "pending": "Not done yet",
}
"""The models that show no bug, under their headings."""

Table: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Row:
    model: str
    key: str
    """Of its entry on the folder."""
    result: JobResult

    @property
    def record(self) -> Reduced:
        assert self.result.record is not None
        return self.result.record


@dataclass(frozen=True)
class Bug:
    identity: str
    members: tuple[Row, ...]
    """The smallest first."""


def identity_of(record: Record) -> str:
    return json.dumps(bug_identity(record))


def may_be_shared(record: Record) -> bool:
    """A result that --anonymize could not rename has no report, and must get no zip."""
    return "report.md" in record.files


def group(rows: Iterable[Row]) -> list[Bug]:
    """The bugs with most members first."""
    members: dict[str, list[Row]] = {}
    for row in rows:
        if row.result.record:
            members.setdefault(identity_of(row.record), []).append(row)
    bugs = [Bug(identity, tuple(sorted(each, key=_size))) for identity, each in members.items()]
    return sorted(bugs, key=lambda bug: (-len(bug.members), bug.identity))


def make_table(about: Mapping[str, Any], rows: Sequence[Row], bugs: Mapping[str, Bug]) -> Table:
    """`bugs` are by the name of their folder."""
    others: Table = {
        status: [
            {"model": row.model, "detail": row.result.detail}
            for row in rows
            if row.result.status == status
        ]
        for status in OTHERS
    }
    return {
        "format": FORMAT,
        "tool": TOOL,
        **about,
        "complete": not (others["failed"] or others["pending"]),
        "models": len(rows),
        "bugs": [_describe(name, bug) for name, bug in bugs.items()],
        **others,
    }


def spell_operators(operators: Iterable[str]) -> str:
    counts = Counter(operators)
    return ", ".join(name if count == 1 else f"{count} {name}" for name, count in counts.items())


def _symptom(record: Reduced) -> str:
    if record.fault:
        return record.fault.summary
    return next((each.summary for each in record.wrong_outputs), record.symptom)


def _size(row: Row) -> tuple[object, ...]:
    record = row.record
    size = record.nodes_after, not record.minimal, record.bytes_after
    return not may_be_shared(record), *size, row.model


def _describe(name: str, bug: Bug) -> dict[str, Any]:
    record = bug.members[0].record
    return {
        "name": name,
        "zip": f"{name}.zip" if may_be_shared(record) else None,
        "kind": record.kind,
        "symptom": _symptom(record),
        "cause": record.cause and record.cause.summary,
        "operators": [node.op_type for node in record.nodes],
        "nodes": record.nodes_after,
        "members": [
            {
                "model": row.model,
                "nodes_before": row.record.nodes_before,
                "nodes_after": row.record.nodes_after,
                "minimal": row.record.minimal,
            }
            for row in bug.members
        ],
    }
