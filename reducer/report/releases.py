"""Adds what `bisect` found to a finished result: to its record, its reports and its zip."""

import re
import shutil
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from reducer.errors import InputError
from reducer.report import markdown, markup
from reducer.report.bundle import pack
from reducer.report.folder import ResultFolder, our_files, write_record
from reducer.report.markup import tag
from reducer.report.privacy import Privacy
from reducer.report.result import Bisection, Record, Reduced, ReleaseVerdict
from reducer.report.spelling import counted

HEADING = ("release", "verdict", "remarks")
_BEGIN, _END = "<!-- releases -->", "<!-- /releases -->"


def summary(record: Reduced) -> str:
    """The line for the top of a report. It claims nothing of a release that was not judged."""
    assert isinstance(record.bisection, Bisection)
    return " ".join([*_since(record, record.bisection), *_until(record, record.bisection)])


def _since(record: Reduced, found: Bisection) -> Iterator[str]:
    if not (record.last_good and record.first_bad):
        oldest = next(each.version for each in found.releases if each.verdict == "bad")
        yield f"No older release was found to work: the oldest seen to fail is {oldest}."
        return
    good, bad = _verdict(found, record.last_good), _verdict(found, record.first_bad)
    doubts = [*_on_the_original(good), *_on_the_original(bad)]
    lead = "Regression of the small case" if doubts else "Regression"
    if unjudged := found.releases.index(bad) - found.releases.index(good) - 1:
        yield (
            f"{lead}: works in {good.version}, broken in {bad.version}, with "
            f"{counted(unjudged, 'release')} between them that could not be judged."
        )
    else:
        yield f"{lead}: works in {good.version}, broken since {bad.version}."
    yield from doubts


def _until(record: Reduced, found: Bisection) -> Iterator[str]:
    newest = found.releases[-1]
    if record.first_fixed:
        fixed = _verdict(found, record.first_fixed)
        if fixed.original in (None, "good"):
            yield f"Already fixed in {fixed.version}: upgrade."
        else:
            yield f"The small case is fixed in {fixed.version}."
            yield from _on_the_original(fixed)
        if newest.verdict == "skipped":
            yield f"The newest release, {newest.version}, could not be judged."
    elif newest.verdict == "bad":
        yield f"It still fails in {newest.version}, and no release is newer."
    else:
        last = [each.version for each in found.releases if each.verdict == "bad"][-1]
        yield f"It still fails in {last}, and no newer release could be judged."


def _on_the_original(release: ReleaseVerdict) -> Iterator[str]:
    if release.original not in (None, release.verdict):
        yield {
            "bad": f"But the original model fails in {release.version} too, so it has another bug.",
            "good": f"But the original model works in {release.version}.",
            "skipped": f"The original model does not confirm it for {release.version}, where it "
            "cannot be run or fails in another way.",
        }[release.original]


def _verdict(found: Bisection, version: str) -> ReleaseVerdict:
    return next(each for each in found.releases if each.version == version)


def rows(found: Bisection) -> Iterator[tuple[str, str, str]]:
    """A run of skipped releases takes one row. The record has each one's whole reason."""
    for _, group in groupby(found.releases, lambda each: each.verdict == "skipped" or each.version):
        first, *rest = run = list(group)
        remarks = [first.detail, first.original and f"{first.original} on the original model"]
        if any(each.detail != first.detail for each in rest):
            reasons = Counter(each.detail.partition(" (")[0] for each in run)
            remarks = [f"{reason} ({count})" for reason, count in reasons.items()]
        span = first.version + (f" to {rest[-1].version}" if rest else "")
        yield span, first.verdict, "; ".join(filter(None, remarks))


def amend(folder: ResultFolder, record: Reduced, privacy: Privacy) -> Record:
    """The reports are kept as they are, but for one block that takes the place of any earlier."""
    found = record.bisection
    assert isinstance(found, Bisection)
    with folder.staging() as stage:
        for name in our_files(folder.path):
            if (folder.path / name).is_symlink():  # its target must not end up in the zip
                raise InputError(f"{folder.path / name} is a link. Name a new folder with -o.")
            (stage / name).parent.mkdir(exist_ok=True, parents=True)
            shutil.copyfile(folder.path / name, stage / name)
        places = {"report.md": ("\n", _markdown), "report.html": ("</h1>", _html)}
        reports = [name for name in places if (stage / name).exists()]
        for name in reports:
            end_of_title, render = places[name]
            text = (stage / name).read_bytes().decode(errors="replace")
            title, _, rest = text.partition(end_of_title)
            rest = re.sub(rf"\A\n{_BEGIN}\n.*?\n{_END}\n", "", rest, flags=re.DOTALL)
            text = f"{title}{end_of_title}\n{_BEGIN}\n{render(found)}\n{_END}\n{rest}"
            (stage / name).write_bytes(text.encode(errors="backslashreplace"))
        written = write_record(stage, record)
        if reports:
            pack(stage, written, folder.archive, privacy)
        folder.commit(stage)
    return written


def _markdown(found: Bisection) -> str:
    table = markdown.table(HEADING, (list(map(markdown.prose, row)) for row in rows(found)))
    details = f"<details><summary>The releases tried</summary>\n\n{table}\n\n</details>\n"
    return f"\n**{markdown.prose(found.summary)}**\n\n{details}"


def _html(found: Bisection) -> str:
    details = tag(
        "details.card", tag("summary", "The releases tried"), markup.table(HEADING, rows(found))
    )
    return tag("div.releases", tag("p.lede", tag("strong", found.summary)), details)
