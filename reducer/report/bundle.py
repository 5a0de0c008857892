"""Completes a verified result with its reports and its record, and packs it for sharing."""

import os
from collections.abc import Callable
from pathlib import Path

from reducer.report import archive
from reducer.report.contents import Contents
from reducer.report.folder import STAGED_ARCHIVE
from reducer.report.markdown import markdown
from reducer.report.page import page
from reducer.report.privacy import Privacy
from reducer.report.record import Record, write_record

NEUTRAL_TOP = "reproducer"


def write_bundle(
    stage: Path,
    record: Record,
    contents: Contents,
    target: Path,
    privacy: Privacy,
    warn: Callable[[str], None],
) -> Record:
    """`target` is where the zip will go. Its own copy of the record lacks the warnings about it."""
    for name, render in (("report.md", markdown), ("report.html", page)):
        (stage / name).write_bytes(render(contents).encode(errors="backslashreplace"))
    record = write_record(stage, record)
    if warnings := _pack(stage, record, target, privacy):
        for text in warnings:
            warn(text)
        record = write_record(stage, record | {"warnings": [*record["warnings"], *warnings]})
    return record


def _pack(stage: Path, record: Record, target: Path, privacy: Privacy) -> list[str]:
    if archive.is_foreign(target):
        return ["No zip is written: a file that is not ours has taken its place."]
    if not os.access(target.parent, os.W_OK):
        return ["No zip is written: its place, beside the result folder, is not writable."]
    top = target.stem
    # By default the folder is named after the model's file.
    if record["anonymized"] or privacy.scrub(top) != top or not top.isprintable() or "\\" in top:
        top = NEUTRAL_TOP
    archive.write_archive(stage / STAGED_ARCHIVE, stage, record["files"], top or NEUTRAL_TOP)
    warnings = []
    if (size := (stage / STAGED_ARCHIVE).stat().st_size) > archive.GITHUB_LIMIT:
        warnings.append(
            f"The zip has {size / 1e6:.0f} MB, and GitHub takes attachments of up to "
            f"{archive.GITHUB_LIMIT / 1e6:.0f} MB. Reduce it further, or link to it."
        )
    if "adapter.py" in record["files"] and ".py" in record["backend"]:
        source = (stage / "adapter.py").read_text(encoding="utf-8", errors="replace")
        if "<path>" in privacy.scrub(source.removeprefix("#!/")):
            warnings.append("The zip holds your adapter as it is, and that names a local path.")
    return warnings
