"""What the command knows of itself, however it ends."""

from dataclasses import dataclass
from pathlib import Path

from reducer.cli.terminal import Screen
from reducer.report.folder import stored_result


@dataclass
class Invocation:
    """One use of the command, and as much of its progress as its last words need."""

    argv: list[str]
    out: Screen
    err: Screen
    json: bool = False
    folder: Path | None = None
    """Where a reduction writes."""
    unsaved: str = "No case had been saved yet."
    """What to say if the folder holds no case."""
    begun: bool = False
    """The folder holds this run's state for --resume."""
    confirmed: bool = False
    """A case in the folder is this run's, and not an earlier one's."""

    def saved_cases(self) -> dict[Path, int]:
        """How many nodes the best case has, by folder: --all makes several."""
        if not (self.folder and self.confirmed):
            return {}
        folders = [self.folder, *sorted(self.folder.glob("failure-*"))]
        records = {folder: stored_result(folder) for folder in folders}
        return {at: each.nodes_after for at, each in records.items() if each and each.kind}
