"""Builds HTML and SVG in which every plain string is text, whatever it holds."""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias

from reducer.report.spelling import printable


class Markup(str):
    """Markup that was built here, as opposed to text."""


Content: TypeAlias = "str | Iterable[Content] | None"


def joined(content: Content) -> Markup:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return Markup(escape(printable(content, lines=True)))
    return Markup("".join(map(joined, content or ())))


def tag(selector: str, /, *children: Content, **attributes: str | float | None) -> Markup:
    """`selector` is as in CSS, "div.card.wide". In an attribute's name, `_` stands for `-`."""
    name, *classes = selector.split(".")
    pairs = {"class": " ".join(filter(None, classes)) or None, **attributes}
    written = "".join(
        f' {key.replace("_", "-")}="{escape(_spelled(value))}"'
        for key, value in pairs.items()
        if value is not None
    )
    return Markup(f"<{name}{written}>{joined(children)}</{name}>")


def table(heading: Iterable[Content], rows: Iterable[Iterable[Content]], style: str = "") -> Markup:
    head = [tag("th", cell) for cell in heading]
    body = tag("tbody", (tag("tr", (tag("td", cell) for cell in row)) for row in rows))
    whole = tag(f"table.{style}", tag("thead", tag("tr", head)) if head else None, body)
    return tag("div.scroll", whole)


def _spelled(value: str | float) -> str:
    return printable(value) if isinstance(value, str) else f"{round(value, 1):g}"
