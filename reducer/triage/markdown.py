"""The table as Markdown. Names and messages stand only in code spans, where they stay text."""

from collections.abc import Iterator

from reducer.report import markdown
from reducer.report.markdown import code
from reducer.triage.table import OTHERS, Table, spell_operators

_MARK = "<!-- Written by onnx-reduce triage, which replaces it at every run. -->"


def is_ours(content: bytes) -> bool:
    return content.startswith(_MARK.encode())


def render(table: Table) -> str:
    return "\n".join(_lines(table)) + "\n"


def _lines(table: Table) -> Iterator[str]:
    bugs = table["bugs"]
    transforms = table.get("transforms", [])
    subject = " then ".join(map(code, transforms or [table["backend"]]))
    yield from (_MARK, f"# Triage of {subject}", "")
    counts = [("Models", table["models"]), ("Distinct bugs", len(bugs))]
    counts += [(heading, len(table[status])) for status, heading in OTHERS.items() if table[status]]
    sides = [
        ("Transform", code(f"{spec} {table['versions'][f'transform {at}']}".strip()))
        for at, spec in enumerate(transforms, 1)
    ] + [
        (side.title(), code(f"{table[side]} {table['versions'][side]}"))
        for side in ("backend", "reference")
    ]
    yield from (f"- {what}: {value}" for what, value in (*sides, *counts))
    if bugs:
        yield from ("", "## Bugs", "")
        yield markdown.table(
            ("Bug", "Models", "Kind", "Reduced to", "Cause"),
            (
                (
                    _links(bug),
                    str(len(bug["members"])),
                    code(bug["kind"]),
                    code(spell_operators(bug["operators"])),
                    code(bug["cause"] or bug["symptom"]),
                )
                for bug in bugs
            ),
        )
    for bug in bugs:
        yield from ("", f"### {bug['name']}", "", "The bundle comes from the first model.", "")
        yield markdown.table(
            ("Model", "Nodes", "Reduced to"),
            (
                (
                    code(each["model"]),
                    str(each["nodes_before"]),
                    f"{each['nodes_after']}{'' if each['minimal'] else ' (stopped early)'}",
                )
                for each in bug["members"]
            ),
        )
    for status, heading in OTHERS.items():
        if table[status]:
            yield from ("", f"## {heading}", "")
            rows = ((code(each["model"]), code(each["detail"])) for each in table[status])
            yield markdown.table(("Model", "Detail"), rows)


def why_no_zip(bug: Table) -> str:
    return (
        "the model's own fault, so no zip"
        if bug["kind"] == "overflow"
        else "not anonymized, so no zip"
    )


def _links(bug: Table) -> str:
    if not bug["zip"]:
        return f"{bug['name']} ({why_no_zip(bug)})"
    return f"[{bug['name']}]({bug['name']}/report.md) ([zip]({bug['zip']}))"
