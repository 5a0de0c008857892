"""report.html: one file that loads nothing, and whose policy lets nothing else run."""

import base64
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from string import Template

from msgspec.structs import astuple

from reducer.oracle.compare import compare
from reducer.report import charts, wording
from reducer.report.contents import Contents
from reducer.report.diagram import diagram_of
from reducer.report.drawing import drawing
from reducer.report.inspector import panel
from reducer.report.markup import Content, Markup, joined, table, tag
from reducer.report.names import SHORTENED
from reducer.report.result import Explained, Record
from reducer.report.side_by_side import model_text, pair_html
from reducer.report.spelling import clipped, counted, in_bytes
from reducer.report.wording import value_text

ASSETS = Path(__file__).with_name("assets")
MOST_OUTPUTS, MOST_STEPS, LONGEST_DUMP = 8, 300, 40_000


def page(contents: Contents) -> str:
    sections = {
        "The model": _model(contents),
        "Before and after": list(_rewrite(contents)),
        "Expected and actual": _behaviour(contents),
        "The cause": _cause(contents.record),
        "What the backend made of it": list(_dumps(contents)),
        "To reproduce": _reproduce(contents),
        "The reduction": _reduction(contents),
        "Environment": environment(contents.record),
    }
    record = contents.record
    return document(wording.title(record), _header(record), sections, wording.provenance(record))


def document(title: str, header: Content, sections: Mapping[str, Content], footer: str) -> str:
    template, style, script = (
        (ASSETS / f"report.{suffix}").read_text(encoding="utf-8")
        for suffix in ("html", "css", "js")
    )
    return Template(template).substitute(
        title=joined(title),
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        header=joined(header),
        sections=joined(
            tag("section", tag("h2", name), body) for name, body in sections.items() if body
        ),
        footer=joined(footer),
    )


def _hash(source: str) -> str:
    return base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _header(record: Explained) -> Iterator[Markup]:
    cause = record.cause
    yield tag(
        "p.kicker",
        tag("span.badge", record.kind),
        " → ".join([*(t.spec for t in record.transforms if not t.in_backend), record.backend]),
    )
    yield tag("h1", wording.title(record))
    if doubt := wording.doubt(record):
        yield tag("p.doubt", doubt)
    ours, quoted, rest = wording.finding(record)
    finding = tag("strong", ours, tag("code", quoted) if quoted else None, rest)
    yield tag("p.lede", finding, " ", wording.symptom(record))
    before, after = in_bytes(record.bytes_before), in_bytes(record.bytes_after)
    figures = {
        "Nodes": f"{record.nodes_before:,} → {record.nodes_after:,}",
        "Model and inputs": f"{before} → {after}",
        "Cured by": ", ".join(cause.passes) or "not found",
        "Third opinion": {
            "reference": "runs the model" if record.fault else "backs the reference",
            "backend": "backs the backend",
            "neither": "backs neither",
            "unavailable": "none",
        }[record.third_opinion.supports],
    }
    yield tag("dl.figures", (tag("div", tag("dt", k), tag("dd", v)) for k, v in figures.items()))


def _model(contents: Contents) -> Iterator[Markup]:
    diagram = diagram_of(contents)
    hint = "Select a box to see its values."
    hint += f" The graph leaves out {counted(diagram.left_out, 'node')}." * bool(diagram.left_out)
    hint += f" {SHORTENED}" * bool(contents.names)
    scrolls = tag("span.scrolls", " The graph scrolls.", hidden="")
    panels = (panel(contents, box, at) for at, box in enumerate(diagram.boxes))
    yield tag(
        "div.card.explorer",
        tag("div.canvas", tag("div.scroll", drawing(diagram)), tag("p.hint", hint, scrolls)),
        tag("aside", tag("div", panels), aria_live="polite"),
    )


def _rewrite(contents: Contents) -> Iterator[Markup]:
    if not (record := contents.record).transforms:
        return
    yield tag("p", wording.about_the_pair(record))
    if contents.pair:
        yield pair_html(contents.pair, contents.names.in_model_text)
    else:
        yield listing("model.onnx", contents.model_text() or "It cannot be printed here.")
    if calls := wording.rewrite_calls(record):
        yield listing("The call", calls)


def _behaviour(contents: Contents) -> Iterator[Markup]:
    record = contents.record
    backend, reference = record.sides
    if fault := record.fault:
        yield listing(f"Actual, on {backend}", fault.text, "bad")
        outputs = list(contents.expected.items())[:MOST_OUTPUTS]
        if right := "\n".join(f"{name} = {value_text(value)}" for name, value in outputs):
            yield listing(f"Expected, as on {reference}", right)
    heading = ("index", f"expected ({reference})", f"actual ({backend})")
    for output in record.wrong_outputs[:MOST_OUTPUTS]:
        name, rows, picture = output.name, list(map(astuple, output.elements)), None
        if name in contents.got:
            sides = contents.expected[name], contents.got[name]
            difference = compare(*sides, contents.tolerances[name])
            if difference and difference.wrong is not None and difference.wrong.size > 1:
                picture = charts.error_map(difference.wrong)
        yield tag(
            "div.card.padded",
            tag("h3", tag("code", name), " ", tag("span.quiet", output.summary)),
            tag("div.pair", table(heading, rows, "numbers") if rows else None, picture),
        )
    yield tag("p.quiet", record.third_opinion.summary)


def _cause(record: Explained) -> Iterator[Markup]:
    cause = record.cause
    if (stale := cause.stale_read) and stale.instruction:
        since = f", first after the pass {stale.after_pass}" if stale.after_pass else ""
        yield listing(f"What overwrites {stale.wanted}{since}", stale.instruction, "warm")
    if cause.workaround:
        yield listing("Workaround", cause.workaround, "good")
    yield tag("p", wording.good_sentence(record))
    items = (
        tag(
            "li.found" if each.found else "li",
            tag("span.outcome", each.outcome),
            tag("span.quiet", f"Experiment: {each.method}."),
        )
        for each in cause.experiments
    )
    yield tag("ul.card.experiments", items)


def _dumps(contents: Contents) -> Iterator[Markup]:
    """The model beside the backend's last stage, and the earlier stages folded."""
    if contents.record.transforms and not contents.dumps:
        return
    dumps = [(f"backend/{n}", clipped(text, LONGEST_DUMP)) for n, text in contents.dumps.items()]
    caption = "model.onnx" + ", with short names" * bool(contents.names)
    text = contents.model_text()
    if contents.pair:
        caption, text = "transformed.onnx", model_text(contents.pair.after)
    model = listing(caption, text or "It cannot be printed here.")
    if not dumps:
        yield tag("p.quiet", "The backend showed nothing of its work. This is what it was given.")
    yield tag("div.pair", model, [listing(*last) for last in dumps[-1:]])
    for name, text in dumps[:-1]:
        yield _folded(name, tag("pre", text))


def _reproduce(contents: Contents) -> Iterator[Markup]:
    record = contents.record
    if contents.snippet:
        yield listing("snippet.py, which stands alone and also runs under pytest", contents.snippet)
    paragraph, command = wording.how_to_reproduce(record)
    yield tag("p", paragraph)
    if command:
        yield listing("With the script", command)
    if commands := wording.own_commands(record):
        yield listing("With the backend's own tools", f"cd backend\n{commands}")


def _reduction(contents: Contents) -> Iterator[Markup]:
    record = contents.record
    strip = charts.origin_strip(record, contents.original_length)
    yield tag("div.card.padded", strip, charts.progress_chart(record))
    rows = [
        (f"{s.checks:,}", s.pass_name, s.summary, f"{s.nodes:,}", in_bytes(s.bytes))
        for s in record.steps[-MOST_STEPS:]
    ]
    if rows:
        heading = ("check", "pass", "edit", "nodes", "size")
        yield _folded(counted(len(record.steps), "edit"), table(heading, rows, "steps"))
    if remarks := list(wording.caveats(record)):
        yield tag("ul.quiet", (tag("li", each) for each in remarks))


def environment(record: Record) -> Markup:
    return tag("div.card", table((), wording.environment(record), "facts"))


def listing(caption: str, text: str, style: str = "") -> Markup:
    return tag(f"div.card.listing.{style}", tag("div.caption", caption), tag("pre", text.rstrip()))


def _folded(summary: str, body: Content) -> Markup:
    return tag("details.card", tag("summary", summary), body)
