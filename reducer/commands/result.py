"""What `reduce` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reducer.report.result import Record, parse_record


@dataclass(frozen=True)
class Result:
    folder: Path
    record: Mapping[str, Any] = field(repr=False)
    """All of the folder's result.json; see docs/reference/results.md."""

    @property
    def typed(self) -> Record:
        return parse_record(self.record)

    @property
    def status(self) -> str:
        """With a reproducer, "reduced"; else "agrees", "rounding" or "unconfirmed"."""
        return str(self.record["status"])

    @property
    def kind(self) -> str | None:
        """How the written case fails, such as "mismatch", "crash" or "overflow"."""
        return self.record.get("kind")

    @property
    def nodes_before(self) -> int:
        return int(self.record["nodes_before"])

    @property
    def nodes_after(self) -> int:
        return int(self.record["nodes_after"])

    @property
    def checks(self) -> int:
        return int(self.record["checks"])

    @property
    def model_path(self) -> Path | None:
        return self.folder / "model.onnx" if self.status == "reduced" else None

    @property
    def zip_path(self) -> Path | None:
        """The zip to attach to a report, where one was written."""
        from reducer.report.archive import archive_path, is_ours

        path = archive_path(self.folder)
        if not is_ours(path):
            return None
        return path if self.folder.name in ("", "..") else Path(f"{self.folder}.zip")
