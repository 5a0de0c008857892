"""One bug's folder and zip in the output folder. What others have put there is left alone."""

import contextlib
import json
import os
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

from reducer.report.folder import PRIVATE, RESULT, TOOL, ResultFolder, files_in, stored_result
from reducer.report.record import Record


@dataclass(frozen=True)
class Bundle:
    folder: Path

    @property
    def zip(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.zip")

    def is_vacant(self) -> bool:
        return not (os.path.lexists(self.folder) or os.path.lexists(self.zip))

    def is_obstructed(self) -> bool:
        """Whether a bundle here would overwrite something that is not ours."""
        if os.path.lexists(self.zip) and self._zipped_record() is None:
            return True
        if not os.path.lexists(self.folder):
            return False
        if not self.folder.is_dir() or self.folder.is_symlink():
            return True
        if (self.folder / PRIVATE).exists():  # completes a change that was cut short
            ResultFolder(self.folder).close()
        ours = (stored_result(self.folder) or {}).get("files", ())
        return any(name not in ours for name in files_in(self.folder))

    def show(self, source: Path, scratch: Path) -> None:
        """Make it a copy of the result in `source`, unless it is one already."""
        record = stored_result(source)
        assert record is not None
        if stored_result(self.folder) != record or files_in(self.folder) != files_in(source):
            with contextlib.closing(ResultFolder(self.folder)) as target, target.staging() as stage:
                shutil.copytree(source, stage, dirs_exist_ok=True)
                target.commit(stage)
        if self._zipped_record() != record:
            with zipfile.ZipFile(scratch / "packed", "w", zipfile.ZIP_DEFLATED) as archive:
                for name in files_in(source):
                    archive.write(source / name, f"{self.folder.name}/{name}")
            os.replace(scratch / "packed", self.zip)

    def withdraw(self) -> None:
        if self._zipped_record():
            self.zip.unlink()
        if not self.folder.is_symlink() and stored_result(self.folder):
            with contextlib.closing(ResultFolder(self.folder)) as target:
                target.clear()

    def _zipped_record(self) -> Record | None:
        with contextlib.suppress(Exception), zipfile.ZipFile(self.zip) as archive:
            record = json.loads(archive.read(f"{self.folder.name}/{RESULT}"))
            return record if record["tool"] == TOOL else None
        return None
