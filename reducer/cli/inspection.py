"""Step mode's answers to the commands that only look."""

import fnmatch
from collections.abc import Iterator

import numpy as np

from reducer.cli.drawing import formula
from reducer.cli.progress import size_of
from reducer.cli.terminal import Line, Styled, columns
from reducer.graph import walk
from reducer.graph.store import Value
from reducer.oracle.probe import sight
from reducer.report.spelling import counted, in_bytes
from reducer.report.wording import type_text
from reducer.search.chunks import listed
from reducer.search.driver import Driver

MOST_ELEMENTS = 6
MOST_FOUND = 20


def status(driver: Driver) -> Iterator[Line]:
    state = driver.state
    rows = [
        ("case", size_of(state.case)),
        ("failure", f"{state.signature.failure.kind}: {state.signature.failure}"),
        ("checks", f"{driver.checker.budget.checks:,}"),
        ("pass", state.pass_name or "none"),
        ("kept", listed(sorted(state.pinned)) or "none"),
    ]
    rows += [("also met", str(each)) for each in driver.other_failures.values()]
    yield from columns(rows)


def history(driver: Driver) -> list[Line]:
    rows = [
        (
            f"{number}.",
            counted(each.nodes, "node"),
            in_bytes(each.bytes),
            each.pass_name,
            each.summary,
        )
        for number, each in enumerate(driver.state.steps, 1)
    ]
    return [*columns(rows)] or ["Nothing has been adopted yet."]


def find(driver: Driver, pattern: str) -> Iterator[Line]:
    """By name, operator or tensor: as a glob, or as any part of one, in any case."""

    def matches(word: str) -> bool:
        return pattern.lower() in word.lower() or fnmatch.fnmatchcase(word, pattern)

    found = [
        node
        for node in walk.all_nodes(driver.state.case.model)
        if any(map(matches, (node.name, node.op_type, *node.input, *node.output)))
    ]
    yield from columns([(node.name, formula(node)) for node in found[:MOST_FOUND]])
    more = f", of which these are the first {MOST_FOUND}" * (len(found) > MOST_FOUND)
    yield f"{counted(len(found), 'node')} found{more}."


def show(driver: Driver, tensor: str) -> Iterator[Line]:
    recording, checker = driver.scene.recording, driver.checker
    given = tensor not in recording.flow.producer
    if given or checker.traits.judges:
        if not recording.has(tensor) or (recording.made_up and not given):
            yield f"{tensor} has no recorded value."
            return
        value = recording.value(tensor)
        source = "given to both sides" if given else "as recorded; a check command gives no values"
        yield f"{tensor}: {type_text(value)}, {source}"
        yield from _elements({"value": value})
        return
    seen = sight(checker, recording, driver.state.signature, tensor)
    heading, difference = f"{tensor}: {type_text(seen.expected)}", seen.difference
    if seen.fault:
        yield f"{heading}; the backend gives no value ({seen.fault})"
        yield from _elements({"expected": seen.expected})
    else:
        verdict = f"wrong: {difference.summary}" if difference else "right"
        yield Styled(f"{heading}, {verdict}", "red" if difference else "green")
        sides = {"expected": seen.expected, "actual": seen.got}
        yield from _elements(sides, difference.wrong if difference else None)
    if seen.failure_remains:
        yield "The failure is still there with this tensor exposed."
    else:
        yield Styled("Looking at it made the failure vanish, so this proves nothing.", "yellow")


def _elements(sides: dict[str, Value], wrong: np.ndarray | None = None) -> list[str]:
    """The first elements, or the first wrong ones, where all sides have one shape."""
    arrays = [each for each in sides.values() if isinstance(each, np.ndarray)]
    if len(arrays) < len(sides) or len({each.shape for each in arrays}) > 1 or not arrays[0].size:
        return []
    shape, size = arrays[0].shape, arrays[0].size
    places = range(size) if wrong is None else np.flatnonzero(wrong)
    rows = [
        (
            str([int(each) for each in np.unravel_index(at, shape)]),
            *(str(each.flat[at])[:60] for each in arrays),
        )
        for at in places[:MOST_ELEMENTS]
    ]
    return columns([("index", *sides), *rows])
