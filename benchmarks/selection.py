"""Lets a benchmark's user pick its cases by name."""

import argparse
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase


def case_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="names or globs; by default, all")
    return parser


def picked(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    known = list(names)
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in known):
            raise SystemExit(f"No case matches {pattern!r}. The first are: {', '.join(known[:30])}")
    return [name for name in known if any(fnmatchcase(name, each) for each in patterns or "*")]
