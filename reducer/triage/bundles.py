"""One bug's folder and zip in the output folder. What others have put there is left alone."""

import contextlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from reducer.report import archive
from reducer.report.folder import (
    PRIVATE,
    STAGED_ARCHIVE,
    ResultFolder,
    files_in,
    our_files,
    stored_result,
)
from reducer.triage.table import may_be_shared


@dataclass(frozen=True)
class Bundle:
    folder: Path

    @property
    def zip(self) -> Path:
        return archive.archive_path(self.folder)

    def is_vacant(self) -> bool:
        return not (os.path.lexists(self.folder) or os.path.lexists(self.zip))

    def is_obstructed(self) -> bool:
        """Whether a bundle here would overwrite something that is not ours."""
        if archive.is_foreign(self.zip):
            return True
        if not os.path.lexists(self.folder):
            return False
        if not self.folder.is_dir() or self.folder.is_symlink():
            return True
        if (self.folder / PRIVATE).exists():  # completes a change that was cut short
            ResultFolder(self.folder).close()
        return our_files(self.folder) != files_in(self.folder)

    def show(self, source: Path) -> None:
        """Make it a copy of the result in `source`, unless it is one already."""
        record = stored_result(source)
        assert record is not None
        wanted = record, files_in(source), may_be_shared(record)
        if (stored_result(self.folder), files_in(self.folder), archive.is_ours(self.zip)) == wanted:
            return
        with contextlib.closing(ResultFolder(self.folder)) as target, target.staging() as stage:
            shutil.copytree(source, stage, dirs_exist_ok=True)
            if may_be_shared(record):
                archive.write_archive(stage / STAGED_ARCHIVE, stage, record.files, self.folder.name)
            target.commit(stage)

    def withdraw(self) -> None:
        if archive.is_ours(self.zip):
            self.zip.unlink()
        if not self.folder.is_symlink() and stored_result(self.folder):
            with contextlib.closing(ResultFolder(self.folder)) as target:
                target.clear()
