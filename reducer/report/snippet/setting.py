"""What a snippet needs to know of the running backend and its transforms."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from reducer.graph.case import Case
from reducer.oracle.checker import Checker
from reducer.report.snippet.calls import CALLS
from reducer.report.snippet.literals import NoSnippet
from reducer.workers.backend import Backend
from reducer.workers.releases import PACKAGES

EXACT_PRODUCTS = {"session.x64quantprecision": "1"}
_WITHOUT_TORCH = """\
import sys
from unittest import mock
# The optimizer imports torch only to ask whether the GPU is AMD's.
with mock.patch.dict(sys.modules, torch=mock.Mock(version=mock.Mock(hip=None))):
    """


@dataclass(frozen=True)
class Setting:
    releases: str
    """Such as "onnxslim 0.1.82"."""
    options: Mapping[str, str]
    session: Mapping[str, Any] = field(default_factory=dict)
    """For ONNX Runtime on a device: what its adapter's `session_code` gives."""
    transforms: str = ""
    """Source code that rewrites `model`."""
    transformed: Case | None = None
    """What that makes of the case, where it makes anything."""


def can_have_snippet(backend: Backend) -> bool:
    """Its reader must be able to install all of it."""
    return backend.name in CALLS and all(tool.name in PACKAGES for tool in backend.transforms)


def setting_of(checker: Checker, case: Case) -> Setting:
    backend, workers = checker.sides.backend, checker.workers
    if not backend.on_one_machine:  # and what one machine says must not be run on another
        raise NoSnippet("the transform and the backend run on different machines")
    releases = []
    for tool in backend.transforms or (backend,):
        number = re.findall(r"^[\w.]*", workers.traits(tool).version, re.ASCII)[0]
        releases.append(f"{PACKAGES[tool.name][0]} {number}".strip())
    session = checker.call("session_code", backend.options) if "provider" in backend.options else {}
    code = [workers.call(tool, "workaround", tool.options, []) for tool in backend.transforms]
    if session is None or None in code:
        raise NoSnippet("the backend's adapter could not say how a script calls it")
    made, options = checker.transformed(case), backend.options
    if isinstance(made, Case) and backend.emulation and backend.emulation(made):
        options |= EXACT_PRODUCTS  # or the snippet would fail for the processor's saturation
    transformed = made if isinstance(made, Case) and made is not case else None
    source = re.sub(
        r"(?m)^(?=optimized = optimizer\.optimize_model)", _WITHOUT_TORCH, "\n".join(code)
    )
    providers = "+".join(re.findall(r"\w+", options.get("provider", ""), re.ASCII))
    where = " and ".join(releases) + f" with {providers}" * bool(providers)
    return Setting(where, options, session, source, transformed)
