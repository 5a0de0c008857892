"""report.md and report.html for two files: what differs, and where a copy's error comes from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from reducer.align.pair import Pair
from reducer.align.place import Place
from reducer.graph import walk
from reducer.report import markdown, page, places, wording
from reducer.report.charts import WIDTH
from reducer.report.markdown import code, fenced, prose
from reducer.report.markup import Content, Markup, table, tag
from reducer.report.names import ShortNames
from reducer.report.result import Record, Reduced
from reducer.report.side_by_side import NAMES, Spelling, pair_html, pair_markdown
from reducer.report.spelling import clipped, counted

MOST_DIFFERENCES, MOST_RANKED, MOST_LABELS = 10, 20, 3
_HEADING = ("index", *NAMES)


@dataclass(frozen=True)
class PairReport:
    record: Record
    pair: Pair | None
    """That of the first difference, where it was written."""

    def write(self, folder: Path) -> None:
        text = "\n\n".join(self._blocks()) + "\n"
        for name, content in (("report.md", text), ("report.html", self._page())):
            (folder / name).write_bytes(content.encode(errors="backslashreplace"))

    @property
    def _places(self) -> Sequence[Place]:
        return self.record.places or ()

    @property
    def _differing(self) -> list[Place]:
        return [each for each in self._places if each.differs][:MOST_DIFFERENCES]

    @property
    def _title(self) -> str:
        second, first = self.record.sides
        if self.record.kind == "overflow":
            return f"{second} overflows"
        if self.pair and self._differing:
            return f"A rewrite changes the result of {places.operators(self._differing[0])}"
        return f"{second} beside {first}"

    @property
    def _finding(self) -> str:
        record = self.record
        said = [record.cause.summary] if isinstance(record, Reduced) and record.cause else []
        if record.copy:
            said.append(places.on_copy(record.copy, record.output_error or None, record.sides[0]))
        return " ".join(said)

    def _wrong_outputs(self) -> Iterator[tuple[str, list[tuple[str, str, str]]]]:
        for each in self.record.wrong_outputs[:1] if isinstance(self.record, Reduced) else ():
            rows = [(row.index, row.expected, row.actual) for row in each.elements]
            yield f"Output {clipped(each.name, 200)}: {each.summary}.", rows

    def _blocks(self) -> Iterator[str]:
        record = self.record
        yield from (f"# {prose(self._title)}", prose(self._finding))
        if self._differing:
            yield "## What differs"
        for number, place in enumerate(self._differing, 1):
            items = (f"    - {prose(clipped(line, 400))}" for line in places.details(place))
            yield "\n".join([f"{number}. {prose(places.summary(place))}", *items])
        if record.copy and self._places:
            rows = places.ranking(self._places[:MOST_RANKED])
            cells = ([*row[:-2], *(code(clipped(each, 200)) for each in row[-2:])] for row in rows)
            yield "## Where the error comes from"
            yield from (markdown.table(places.RANKING, cells), places.RANKING_LEGEND)
        if self.pair and isinstance(record, Reduced):
            yield from ("## The two regions", pair_markdown(self.pair, _short_names(self.pair)))
            for sentence, elements in self._wrong_outputs():
                yield prose(sentence)
                if elements:
                    yield markdown.table(_HEADING, ([*map(code, row)] for row in elements))
            paragraph, command = wording.how_to_reproduce(record)
            yield from ("## To reproduce", prose(paragraph))
            yield from [fenced(command, "sh")] if command else ()
        yield from markdown.environment(record)

    def _page(self) -> str:
        record, sections = self.record, dict[str, Content]()
        if self._differing:
            sections["What differs"] = list(map(_card, self._differing))
        if record.copy and self._places:
            rows = places.ranking(self._places[:MOST_RANKED])
            sections["Where the error comes from"] = [
                tag("div.card.padded", share_chart(self._places, record.nodes_before)),
                tag("div.card", table(places.RANKING, rows, "ranking")),
                tag("p.quiet", places.RANKING_LEGEND),
            ]
        if self.pair and isinstance(record, Reduced):
            outputs = (
                tag("div.card.padded", tag("h3", said), table(_HEADING, rows, "numbers"))
                for said, rows in self._wrong_outputs()
            )
            paragraph, command = wording.how_to_reproduce(record)
            sections["The two regions"] = [pair_html(self.pair, _short_names(self.pair)), *outputs]
            script = page.listing("With the script", command) if command else None
            sections["To reproduce"] = [tag("p", paragraph), script]
        remarks = tag("ul.quiet", (tag("li", each) for each in wording.caveats(record)))
        sections["Environment"] = [page.environment(record), remarks]
        header = [
            tag("p.kicker", tag("span.badge", record.kind or record.status), record.backend),
            tag("h1", self._title),
            tag("p.lede", self._finding),
        ]
        return page.document(self._title, header, sections, wording.provenance(record))


def _short_names(pair: Pair) -> Spelling:
    before, after = pair.before, pair.after
    tensors = walk.tensor_names(before.model) | walk.tensor_names(after.model)
    return ShortNames(before.node_names | after.node_names, tensors).in_model_text


def _card(place: Place) -> Markup:
    items = tag("ul", (tag("li", line) for line in places.details(place)))
    return tag("div.card.padded", tag("h3", place.node), tag("p", places.summary(place)), items)


def share_chart(ranked: Sequence[Place], nodes: int) -> Markup:
    """A bar for each place, where it lies in the first model."""
    left, right, top, bottom = 52.0, WIDTH - 12, 30.0, 210.0
    shares = [(each, each.share) for each in ranked if each.share]
    most = max((share for _, share in shares), default=1.0)
    length = max(nodes, *(each.position + 1 for each in ranked))
    width = max(2.0, min(18.0, (right - left) / length - 1))

    def x(place: Place) -> float:
        return left + (right - left - width) * place.position / max(1, length - 1)

    def y(share: float) -> float:
        return bottom - (bottom - top) * share / most

    def grid() -> Iterator[Markup]:
        for level in (0.0, most / 2, most):
            yield tag("line.grid", x1=left, x2=right, y1=y(level), y2=y(level))
            yield tag("text", places.percent(level), x=left - 8, y=y(level) + 4, text_anchor="end")

    def labels() -> Iterator[Markup]:
        used: list[float] = []
        for place, share in shares[:MOST_LABELS]:
            if all(abs(y(share) - height) > 14 for height in used):
                used.append(y(share))
                anchor = "end" if x(place) > WIDTH / 2 else "start"
                yield tag("text", place.node[-60:], x=x(place), y=y(share) - 6, text_anchor=anchor)

    bars = (
        tag(
            "rect.kept" + ".bad" * (place.differs or place.effect is None),
            tag("title", f"{place.node} ({places.operators(place)}): {places.percent(share)}"),
            x=x(place),
            y=min(y(share), bottom - 1),
            width=width,
            height=max(bottom - y(share), 1.0),
        )
        for place, share in reversed(shares)
    )
    picture = tag(
        "svg.chart",
        grid(),
        bars,
        labels(),
        tag("text", "inputs", x=left, y=bottom + 18),
        tag("text", "outputs", x=right, y=bottom + 18, text_anchor="end"),
        viewBox=f"0 0 {WIDTH:.0f} {bottom + 24:.0f}",
        role="img",
        aria_label="Each place's share of the error",
    )
    caption = (
        f"The share of the outputs' error that each of {counted(len(shares), 'place')} causes."
    )
    return tag("figure", picture, tag("figcaption", caption))
