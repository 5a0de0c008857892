"""A diagram in Mermaid's syntax, which GitHub draws."""

import re

from reducer.report.diagram import Diagram

_SHAPES = {"input": "([{}])", "output": "([{}])", "constant": "[/{}/]", "node": "[{}]"}
_STYLES = {
    "wrong": "fill:#ffe3e0,stroke:#cf222e,stroke-width:2px,color:#82071e",
    "overwrites": "fill:#fff3cd,stroke:#9a6700,stroke-width:2px,color:#5c3d00",
}
# Mermaid reads Markdown, HTML, maths and icons even within quotes, but nothing into an entity.
_ACTIVE = re.compile(r"[^\w ./,\[\]]|(?<![^\W_])_|_(?![^\W_])|\.(?= |$)|(?<=www)\.")


def mermaid(diagram: Diagram) -> str:
    lines = ["flowchart TD"]
    for at, box in enumerate(diagram.boxes):
        label = _quoted(box.title + box.operands, box.detail)
        lines.append(f"n{at}{_SHAPES[box.kind].format(label)}" + f":::{box.mark}" * bool(box.mark))
    for arrow in diagram.arrows:
        link = "-.->" if arrow.stale else "-->"
        label = f"|{_quoted(arrow.label)}|" if arrow.label else ""
        lines.append(f"n{arrow.source} {link}{label} n{arrow.target}")
    marks = {box.mark for box in diagram.boxes}
    lines += [f"classDef {mark} {style}" for mark, style in _STYLES.items() if mark in marks]
    return "\n  ".join(lines)


def _quoted(*lines: str) -> str:
    inert = (_ACTIVE.sub(lambda found: f"#{ord(found[0])};", line) for line in lines if line)
    return '"' + re.sub("(?<=direction) ", "#32;", "<br>".join(inert)) + '"'
