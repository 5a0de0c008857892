"""What `reduce` and `bisect` return."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from reducer.report.archive import archive_path, is_ours
from reducer.report.result import Record


@dataclass(frozen=True)
class Result:
    folder: Path
    typed: Record = field(repr=False)
    """No part of the public API, which has `record`."""

    @cached_property
    def record(self) -> Mapping[str, Any]:
        """All of the folder's result.json; see docs/reference/results.md."""
        return dict(json.loads(self.typed.to_json()))

    @property
    def status(self) -> str:
        """With a reproducer, "reduced"; else "agrees", "rounding" or "unconfirmed"."""
        return self.typed.status

    @property
    def kind(self) -> str | None:
        """How the written case fails, such as "mismatch", "crash" or "overflow"."""
        return self.typed.kind

    @property
    def nodes_before(self) -> int:
        return self.typed.nodes_before

    @property
    def nodes_after(self) -> int:
        return self.typed.nodes_after

    @property
    def checks(self) -> int:
        return self.typed.checks

    @property
    def last_good(self) -> str | None:
        """From `bisect`: the last release that works before the failure appears."""
        return self.record.get("last_good")

    @property
    def first_bad(self) -> str | None:
        return self.record.get("first_bad")

    @property
    def first_fixed(self) -> str | None:
        return self.record.get("first_fixed")

    @property
    def model_path(self) -> Path | None:
        return self.folder / "model.onnx" if self.status == "reduced" else None

    @property
    def zip_path(self) -> Path | None:
        """The zip to attach to a report, where one was written."""
        path = archive_path(self.folder)
        if not is_ours(path):
            return None
        return path if self.folder.name in ("", "..") else Path(f"{self.folder}.zip")
