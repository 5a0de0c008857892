"""What is asked for one model, and what comes back. Both may cross a network."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

from reducer.report.folder import RESULT, files_in, stored_result
from reducer.report.result import Reduced

OPTIONS = (
    *("backend", "reference", "seed", "rtol", "atol", "reduce_rounding", "timeout", "repeat"),
    *("memory_limit", "anonymize", "passes", "skip", "max_checks", "time_limit"),
)
"""The settings that hold for every model. They are plain values; a SPEC is its text.

`transforms` joins them only where there are any."""
SIDES = ("backend", "reference")
JOB_RESULT, BUNDLE = "outcome.json", "bundle"

Options: TypeAlias = Mapping[str, Any]
Status: TypeAlias = Literal[
    "reduced", "agrees", "rounding", "unconfirmed", "untested", "unreadable", "failed", "pending"
]
FINISHED = tuple(each for each in get_args(Status) if each not in ("failed", "pending"))


class JobFailed(Exception):
    """No verdict on the model: its job died, or met a fault of our own."""


@dataclass(frozen=True)
class Task:
    model: str
    inputs: tuple[str, ...]
    """Like `model`, a name in the job's folder."""
    inputs_optional: bool
    options: Options


@dataclass(frozen=True)
class JobResult:
    status: Status
    detail: str = ""
    record: Reduced | None = None
    """The result.json of a model that was reduced."""


def write_job_result(entry: Path, result: JobResult) -> None:
    """A job leaves an entry: a folder with its result and, if there is one, its bundle."""
    brief = {key: value for key, value in asdict(result).items() if key != "record"}
    (entry / JOB_RESULT).write_text(json.dumps(brief), "utf-8")


def read_job_result(entry: Path) -> JobResult | None:
    """None for an entry that is missing or damaged."""
    try:
        brief = json.loads((entry / JOB_RESULT).read_bytes())
        status, detail = brief["status"], str(brief["detail"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
    if status != "reduced":
        return JobResult(status, detail) if status in FINISHED else None
    record = stored_result(entry / BUNDLE)
    if not (isinstance(record, Reduced) and record.verified):
        return None
    whole = record.files == sorted({*files_in(entry / BUNDLE), RESULT})
    return JobResult(status, detail, record) if whole else None
