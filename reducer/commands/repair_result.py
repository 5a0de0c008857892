"""What `repair` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from reducer.report.repair import MODEL, RepairRecord


@dataclass(frozen=True)
class RepairResult:
    folder: Path
    typed: RepairRecord = field(repr=False)
    """No part of the public API, which has `record`."""

    @property
    def record(self) -> Mapping[str, Any]:
        """All of the folder's repair.json; see docs/reference/repair.md."""
        return dict(msgspec.json.decode(msgspec.json.encode(self.typed)))

    @property
    def repaired(self) -> bool:
        return self.typed.status == "repaired"

    @property
    def model_path(self) -> Path | None:
        return self.folder / MODEL if self.repaired else None

    @property
    def kept_nodes(self) -> tuple[str, ...]:
        """With `to=`, the nodes that stay in float32."""
        return self.typed.conversion.kept_nodes if self.typed.conversion else ()
