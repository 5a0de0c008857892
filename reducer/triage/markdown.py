"""The table as Markdown. Names and messages stand only in code spans, where they stay text."""

from collections.abc import Iterable, Iterator

from reducer.report.markdown import code
from reducer.triage.table import OTHERS, Table, spell_operators

_MARK = "<!-- Written by onnx-reduce triage, which replaces it at every run. -->"


def is_ours(content: bytes) -> bool:
    return content.startswith(_MARK.encode())


def render(table: Table) -> str:
    return "\n".join(_lines(table)) + "\n"


def _lines(table: Table) -> Iterator[str]:
    bugs = table["bugs"]
    yield from (_MARK, f"# Triage of {_code(table['backend'])}", "")
    counts = [("Models", table["models"]), ("Distinct bugs", len(bugs))]
    counts += [(heading, len(table[status])) for status, heading in OTHERS.items() if table[status]]
    sides = [
        (side.title(), _code(f"{table[side]} {table['versions'][side]}"))
        for side in ("backend", "reference")
    ]
    yield from (f"- {what}: {value}" for what, value in (*sides, *counts))
    if bugs:
        yield from ("", "## Bugs", "")
        yield from _grid(
            ("Bug", "Models", "Kind", "Reduced to", "Cause"),
            (
                (
                    _links(bug),
                    len(bug["members"]),
                    _code(bug["kind"]),
                    _code(spell_operators(bug["operators"])),
                    _code(bug["cause"] or bug["symptom"]),
                )
                for bug in bugs
            ),
        )
    for bug in bugs:
        yield from ("", f"### {bug['name']}", "", "The bundle comes from the first model.", "")
        yield from _grid(
            ("Model", "Nodes", "Reduced to"),
            (
                (
                    _code(each["model"]),
                    each["nodes_before"],
                    f"{each['nodes_after']}{'' if each['minimal'] else ' (stopped early)'}",
                )
                for each in bug["members"]
            ),
        )
    for status, heading in OTHERS.items():
        if table[status]:
            yield from ("", f"## {heading}", "")
            rows = ((_code(each["model"]), _code(each["detail"])) for each in table[status])
            yield from _grid(("Model", "Detail"), rows)


def _links(bug: Table) -> str:
    if not bug["zip"]:
        return f"{bug['name']} (not anonymized, so no zip)"
    return f"[{bug['name']}]({bug['name']}/report.md) ([zip]({bug['zip']}))"


def _grid(headings: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> Iterator[str]:
    for row in (headings, ("---",) * len(headings), *rows):
        yield f"| {' | '.join(map(str, row))} |"


def _code(text: str) -> str:
    # A cell ends at a bar even within a code span, and renderers differ over a backslash before it.
    return code(text).replace("\\|", "\\x5c|").replace("|", "\\|") if text else ""
