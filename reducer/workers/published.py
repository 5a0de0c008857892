"""Asks the user's package index which releases of a package there are.

uv fetches them, but cannot list them. So uv says where it would look, and pip looks there.
"""

import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from packaging.version import InvalidVersion, Version
from uv import find_uv_bin

from reducer.errors import InputError
from reducer.workers.package_index import uv_settings

NO_WHEEL, WITHDRAWN = "it has no wheel for this Python", "it was withdrawn"


def published(package: str, python: str | None = None) -> dict[str, str]:
    """Each final release, oldest first, with why it cannot be installed, or else nothing.

    `python` is the interpreter that must run them, if it is not ours.
    """
    with tempfile.TemporaryDirectory() as work:
        # Not in the current directory, nor below one that has a uv.toml: it may be a stranger's.
        Path(work, "uv.toml").touch()
        env, log = _pip_environment(work), Path(work, "pip.log")
        argv = [sys.executable, "-P", "-m", "pip", "index", "versions", package]
        argv += ["--only-binary=:all:", "--retries=1", "--no-input", f"--log={log}"]
        if python:
            ask = [python, "-c", "import sys; print(*sys.version_info[:3], sep='.')"]
            argv.append(f"--python-version={_output(ask, work, env).strip()}")
        done = _run(argv, work, env)
        logged = log.read_text("utf-8", "replace") if log.exists() else ""
    # pip goes on without an index that is down, and the rest may pass for the whole list.
    if down := re.search(r"Could not fetch URL (?!file:)(\S+: (?!40[34] ).*) - skipping", logged):
        raise InputError(
            f"Your package index is out of reach, so the releases of {package} cannot be listed. "
            f"pip says: {down[1]}"
        )
    if not (listed := re.search(r"^Available versions: (.+)", done.stdout, re.MULTILINE)):
        raise InputError(
            f"No package index in reach has a release of {package} for this Python. pip says: "
            + done.stderr.strip().rpartition("\n")[2]
        )
    found = _passed_over(package, logged) | {Version(v): "" for v in listed[1].split(", ")}
    return {str(version): found[version] for version in sorted(found) if not version.is_prerelease}


def _passed_over(package: str, logged: str) -> dict[Version, str]:
    """Only pip's log names the releases that it left out."""
    name, found = package.replace("-", "[-_]"), {}
    for why, number in re.findall(rf"(?i)Skipping link: (.*)/{name}-(\d[\w.]*)-\S*\.whl", logged):
        try:
            found[Version(number)] = WITHDRAWN if "yanked" in why else NO_WHEEL
        except InvalidVersion:
            continue
    return found


def _pip_environment(work: str) -> dict[str, str]:
    flags, env = uv_settings()
    argv = [find_uv_bin(), "--no-python-downloads", "--no-cache", "--quiet", "pip", "compile", "-"]
    argv += ["--python", sys.executable, "--emit-index-url", "--emit-find-links", *flags]
    places = defaultdict(list)
    for flag, place in re.findall(r"^--([a-z-]+) (.+)", _output(argv, work, env), re.MULTILINE):
        places[f"PIP_{flag.replace('-', '_').upper()}"].append(place)
    env |= {variable: " ".join(each) for variable, each in places.items()}
    return env | {"PIP_QUIET": "0", "PIP_NO_INDEX": str(int("PIP_INDEX_URL" not in places))}


def _output(argv: list[str], work: str, env: dict[str, str]) -> str:
    done = _run(argv, work, env)
    if done.returncode:
        raise InputError(f"The releases cannot be listed: {done.stderr.strip()[-1500:]}")
    return done.stdout


def _run(argv: list[str], work: str, env: dict[str, str]) -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(
            argv, cwd=work, env=env, input="", capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise InputError(f"{argv[0]} cannot be started: {error.strerror}.") from None
