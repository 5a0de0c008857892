"""`onnx-reduce backends`: what is installed, and what has been fetched."""

import argparse
from dataclasses import asdict

from reducer.cli import tables
from reducer.cli.invocation import Invocation
from reducer.cli.terminal import shell_line
from reducer.commands.availability import survey_backends
from reducer.report.spelling import in_bytes
from reducer.workers.releases import CACHE_PARTS, cache_folder, cached_bytes, cached_environments


def run(call: Invocation, options: argparse.Namespace) -> int:
    found = survey_backends()
    if options.json:
        for each in found:
            call.out.emit({**asdict(each), "cache": str(cache_folder())})
    else:
        call.out.say(*tables.backends(found), "", *_cache())
    return 0


def _cache() -> list[str]:
    folder, names = cache_folder(), [each.name for each in cached_environments()]
    if not (size := cached_bytes()):
        return [f"Releases that version= fetches will be kept in {folder}."]
    return [
        f"Fetched releases take {in_bytes(size)} in {folder}:",
        *(f"  {name}" for name in names),
        "To clear them, while no run is using one:",
        "  " + shell_line(["rm", "-rf", *(str(folder / part) for part in CACHE_PARTS)]),
    ]
