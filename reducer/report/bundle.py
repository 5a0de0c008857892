"""Completes a verified result with what explains it, and packs it for sharing."""

import os
import shlex
from dataclasses import replace
from pathlib import Path

from reducer.align.pair import Pair
from reducer.explain.backend_view import BackendView
from reducer.explain.blame import Blame
from reducer.explain.neighbour import Neighbour
from reducer.graph.case import Case
from reducer.graph.save import save_model
from reducer.oracle.checker import Checker
from reducer.report import archive
from reducer.report.contents import Contents
from reducer.report.folder import STAGED_ARCHIVE, TRANSFORMED, files_in, write_record
from reducer.report.markdown import markdown
from reducer.report.page import page
from reducer.report.privacy import Privacy
from reducer.report.reproducer import TRANSFORMS, without_private_notes, write_inputs
from reducer.report.result import Record

BACKEND, GOOD_INPUTS = "backend", "good_inputs"
NEUTRAL_TOP = "reproducer"


def write_neighbour(stage: Path, neighbour: Neighbour) -> None:
    save_model(neighbour.case, stage / "good.onnx")
    if not neighbour.same_inputs:
        write_inputs(stage / GOOD_INPUTS, neighbour.case)


def write_transformed(
    stage: Path, checker: Checker, case: Case, blame: Blame | None, privacy: Privacy
) -> Pair | None:
    """What the transforms made, if they made anything, and what the stage at fault was given."""
    backend, made = checker.sides.backend, checker.transformed(case)
    if blame and blame.transform and (stage / TRANSFORMS).exists():
        earlier = replace(backend.alone, transforms=backend.transforms[: blame.transform])
        if isinstance(given := checker.with_backend(earlier).transformed(case), Case):
            path = stage / TRANSFORMS / f"given_to_transform{blame.transform + 1}.onnx"
            save_model(without_private_notes(given, privacy), path)
    if not (backend.transforms and isinstance(made, Case)):
        return None
    pair = Pair(case, without_private_notes(made, privacy))
    save_model(pair.after, stage / TRANSFORMED)
    return pair


def write_backend_view(stage: Path, view: BackendView, privacy: Privacy) -> BackendView:
    """Returns the view as it was written, without what is private."""
    dumps, commands = privacy.scrub_all(view.dumps), privacy.scrub_all(view.commands)
    files = {name: text.encode(errors="replace") for name, text in dumps.items()} | view.files
    if commands:
        lines = ["#!/bin/sh", "set -e", 'cd "$(dirname "$0")"', *map(shlex.join, commands), ""]
        files["run.sh"] = "\n".join(lines).encode(errors="replace")
    for name, data in files.items():
        (stage / BACKEND).mkdir(exist_ok=True)
        (stage / BACKEND / name).write_bytes(data)
    return BackendView(dumps, commands, view.files)


def write_bundle(stage: Path, contents: Contents, target: Path, privacy: Privacy) -> list[str]:
    """Writes the reports and the zip, whose place will be `target`. Returns warnings about it."""
    contents.record.files = files_in(stage)
    for name, render in (("report.md", markdown), ("report.html", page)):
        (stage / name).write_bytes(render(contents).encode(errors="backslashreplace"))
    return pack(stage, write_record(stage, contents.record), target, privacy)


def pack(stage: Path, record: Record, target: Path, privacy: Privacy) -> list[str]:
    """Stages the zip. Returns warnings about it."""
    if archive.is_foreign(target):
        return ["No zip is written: a file that is not ours has taken its place."]
    if not os.access(target.parent, os.W_OK):
        return ["No zip is written: its place, beside the result folder, is not writable."]
    top = target.stem
    # By default the folder is named after the model's file.
    if record.anonymized or privacy.scrub(top) != top or not top.isprintable() or "\\" in top:
        top = NEUTRAL_TOP
    archive.write_archive(stage / STAGED_ARCHIVE, stage, record.files, top or NEUTRAL_TOP)
    warnings = []
    if (size := (stage / STAGED_ARCHIVE).stat().st_size) > archive.GITHUB_LIMIT:
        warnings.append(
            f"The zip has {size / 1e6:.0f} MB, and GitHub takes attachments of up to "
            f"{archive.GITHUB_LIMIT / 1e6:.0f} MB. Reduce it further, or link to it."
        )
    copies = [("adapter", "adapter.py", record.backend)]
    for at, each in enumerate(record.transforms, 1):
        copies.append(("transform", f"{TRANSFORMS}/transform{at}.py", each.spec))
    for kind, name, spec in copies:
        if name in record.files and ".py" in spec:
            source = (stage / name).read_text(encoding="utf-8", errors="replace")
            if "<path>" in privacy.scrub(source.removeprefix("#!/")):
                warnings.append(f"The zip holds your {kind} as it is, and that names a local path.")
    return warnings
