"""What `bisect` searches the releases of: the backend's runtime, or one of its transforms."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from packaging.version import InvalidVersion, Version

from reducer.errors import InputError
from reducer.oracle.checker import Checker
from reducer.workers.backend import Backend, Tool
from reducer.workers.releases import ORT_PLUGINS, PACKAGES, Release, release_of
from reducer.workers.spec import Spec
from reducer.workers.worker import Adapter

AnyTool = TypeVar("AnyTool", bound=Tool)
_NUMBER = re.compile(r"\d+(?:\.\d+)*(?:\.(?:post|dev)\d+)?|")


@dataclass(frozen=True)
class Subject:
    """Raises InputError for what has no published releases."""

    backend: Backend
    stage: int | None
    """Which of the transforms; None for the runtime."""

    def __post_init__(self) -> None:
        if not (self._tool.spec and self._tool.name in PACKAGES):
            raise InputError(
                f"bisect searches the releases on PyPI, and {self._tool.label} has none there. "
                "To search a source tree, run `onnx-reduce check` under `git bisect run`."
            )
        if self._spec.via:
            raise InputError(
                "bisect installs each release on this machine, so it does not go with via=. "
                "Run it on the other machine, with the result of a reduction from here."
            )
        plugins = set(ORT_PLUGINS.values()).intersection(self._release("").requirements)
        if plugins or "plugin" in self._spec.options:
            raise InputError(
                "bisect searches the releases of ONNX Runtime, but this provider comes from "
                f"{next(iter(plugins), 'a library')}, which has its own. Install another of those "
                "in a new environment, and name its Python with python= for `onnx-reduce check`."
            )

    @property
    def package(self) -> str:
        return self._release(self._spec.version).package

    @property
    def python(self) -> str | None:
        return self._spec.named_python

    def version(self, checker: Checker, releases: Iterable[str]) -> str:
        """Of the one that runs, as the index spells it. A build of the user's is not listed."""
        said = self._spec.version or checker.workers.traits(self._tool).version
        try:
            version = Version(_NUMBER.findall(said)[0])
        except InvalidVersion:
            raise InputError(
                f"{self._spec.name} gives its version as {said!r}, which has no place among the "
                f"releases. Name one that fails, as in {self.flag('')}."
            ) from None
        return next((each for each in releases if Version(each) == version), str(version))

    def fetched(self, version: str, announce: Callable[[str], None]) -> Backend:
        """The backend with that release in the place of its own, and all else as it is."""
        release, backend = self._release(version), self.backend
        release.fetch(announce)
        stages = {*self._aliased, self.stage} if self.stage in self._aliased else {self.stage}
        transforms = tuple(
            _on(release, tool) if at in stages else tool
            for at, tool in enumerate(backend.transforms)
        )
        return replace(_on(release, backend) if None in stages else backend, transforms=transforms)

    def flag(self, reported: str) -> str:
        """What to type for the release that gives its version so."""
        spec = self.backend.alias if self.stage in self._aliased else None
        role = "backend" if spec or self.stage is None else "transform"
        return f"--{role} {(spec or self._spec).name}:version={_NUMBER.findall(reported)[0] or 'X'}"

    @property
    def _aliased(self) -> tuple[int | None, ...]:
        """The parts that one SPEC names, and so come from one release."""
        return (len(self.backend.transforms) - 1, None) if self.backend.alias else ()

    @property
    def _tool(self) -> Tool:
        return self.backend if self.stage is None else self.backend.transforms[self.stage]

    @property
    def _spec(self) -> Spec:
        spec = self.backend.alias if self.stage in self._aliased else self._tool.spec
        assert spec is not None
        return spec

    def _release(self, version: str) -> Release:
        provider = self._spec.options.get("provider", "")
        return release_of(self._spec.name, version, provider, self.python)


def _on(release: Release, tool: AnyTool) -> AnyTool:
    assert tool.spec is not None
    # The user's own build, if it is found by that variable, would pass for every release.
    env = {name: value for name, value in tool.spec.env.items() if name != "PYTHONPATH"}
    spec = replace(tool.spec, python=release.python, release=release, env=env)
    return replace(tool, runtime=Adapter(spec))
