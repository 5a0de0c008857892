"""A repair in words: the sentences that the terminal and report.md share, and report.md."""

from collections.abc import Iterator
from itertools import groupby

from reducer.report.markdown import code, prose
from reducer.report.repair import KEPT_NODES, Change, RepairRecord
from reducer.report.spelling import counted, in_bytes


def headline(record: RepairRecord) -> str:
    if record.status != "repaired":
        return f"No repair was found that makes {record.model} work {record.goal}."
    if conversion := record.conversion:
        kept = f"{len(conversion.kept_nodes):,} of {counted(conversion.convertible_nodes, 'node')}"
        return f"The model works {record.goal}, with {kept} kept in float32."
    if not record.changes:
        return f"The model works {record.goal} as it is, and was written unchanged."
    return f"The model works {record.goal}, after {counted(len(record.changes), 'change')}."


def reasons(change: Change) -> str:
    return change.why + f" Without this change, {change.without}." * bool(change.without)


def facts(record: RepairRecord) -> Iterator[str]:
    """For a model that was repaired."""
    if record.before:
        yield f"Before: {record.before}."
    yield f"After: {record.after}."
    searched, unseen = len(record.searched_inputs), len(record.unseen_inputs)
    yield (
        f"The written file passed in a fresh process, on the {counted(searched, 'set')} of inputs "
        "that the search used" + f", and on {unseen} that it never saw" * bool(unseen) + "."
    )
    if sizes := ", ".join(f"{name} = {size}" for name, size in record.largest_sizes.items()):
        yield f"Open sizes were tried up to {sizes}."
    if conversion := record.conversion:
        rtol, atol = conversion.rtol, conversion.atol
        floor = f"{rtol:g} of its output's median size" if atol is None else f"{atol:g}"
        average = f", and {conversion.average:.0%} on average" if conversion.average else ""
        yield f"Tolerance: {rtol:g} of an element's size, plus {floor}{average}."
        yield f"Size: {in_bytes(record.bytes_before)} to {in_bytes(record.bytes_after)}."
        if (share := conversion.multiply_adds_kept) is not None:
            yield f"Multiply-adds still in float32: {100 * share:.3g}%."


def choices(record: RepairRecord) -> Iterator[str]:
    """The backend's own switch beside the repair, and what each costs."""
    if switch := record.switch:
        lead = "Instead of changing the model, you" if record.status == "repaired" else "You"
        yield f"{lead} can use the backend's own switch, {' and '.join(switch.names)}" + (
            ":" if switch.code else "."
        )
        yield from (f"    {line}" for line in switch.code.splitlines())
    if (times := record.run_times) and times.repaired:
        named = {"repaired": times.repaired, "with the switch": times.switched}
        named["unchanged and wrong"] = times.original
        shown = (f"{_duration(seconds)} {name}" for name, seconds in named.items() if seconds)
        yield f"One run takes {', '.join(shown)}."


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def markdown(record: RepairRecord) -> str:
    return "\n\n".join(filter(None, _paragraphs(record))) + "\n"


def _paragraphs(record: RepairRecord) -> Iterator[str]:
    yield f"# {prose(headline(record))}"
    if record.status == "repaired":
        yield "\n".join(f"- {prose(fact)}" for fact in facts(record))
    else:
        yield prose(record.reason)
        yield from _section("What was tried", record.tried)
    if record.changes:
        yield "## Changes"
    for number, change in enumerate(record.changes, 1):
        yield f"{number}. **{prose(change.summary)}** {prose(reasons(change))}"
        if change.nodes:
            yield f"    Nodes: {', '.join(map(code, change.nodes))}"
    for indented, lines in groupby(choices(record), lambda line: line.startswith("    ")):
        yield ("\n" if indented else "\n\n").join(map(str if indented else prose, lines))
    if KEPT_NODES in record.files:
        yield f"`{KEPT_NODES}` lists the nodes that stay in float32, for other toolchains."
    yield from _section("Notes", record.notes)
    yield from _section("Inputs that the search used", record.searched_inputs)
    yield from _section("Inputs that it never saw", record.unseen_inputs)


def _section(title: str, items: list[str]) -> Iterator[str]:
    if items:
        yield f"## {title}"
        yield "\n".join(f"- {prose(item)}" for item in items)
