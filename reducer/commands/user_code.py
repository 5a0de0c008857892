"""Tells whether the user's own code, on which saved verdicts rest, has changed since."""

import ast
import contextlib
import inspect
import itertools
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from reducer.workers.backend import Backend, Tool
from reducer.workers.check_command import CheckCommand
from reducer.workers.in_process import Function
from reducer.workers.runner import Traits
from reducer.workers.spec import BINARY_VARIABLES, COMMAND, PATH_OPTIONS, Spec
from reducer.workers.worker import Adapter

SCRIPT_SUFFIXES = (".py", ".sh", ".bash", ".ps1", ".bat", ".js", ".mjs", ".pl", ".rb", ".jar")
LARGEST_READ = 1 << 20  # a larger file is a build, which is known by its size and time


def identity_of(backend: Backend, traits: Callable[[Tool], Traits]) -> tuple[object, ...]:
    """How it was named, with the text of a user's adapter and transforms."""

    def of_one(tool: Tool, spec: Spec | None) -> tuple[object, ...]:
        if spec:
            text = b"" if spec.built_in else spec.adapter.read_bytes()
            return str(spec), traits(tool).version, text
        return (tool.runtime if isinstance(tool.runtime, CheckCommand) else tool.label,)

    transforms = (of_one(tool, tool.spec) for tool in backend.named_transforms)
    return *of_one(backend, backend.alias or backend.spec), *transforms


def code_of(backend: Backend | None) -> list[object]:
    """What changes when it is edited or rebuilt. An adapter's own text is not among it."""
    tools = (*backend.transforms, backend) if backend else ()
    return [part for tool in tools for part in _code_of(tool)]


def _code_of(tool: Tool) -> list[object]:
    files: dict[Path, object] = {}
    match tool.runtime:
        case CheckCommand() as command:
            for path in _programs_named(command):
                _add(path, files)
        case Adapter(spec) if spec.name == COMMAND:
            for path in _programs_named(CheckCommand(tuple(shlex.split(str(spec))))):
                _add(path, files)
        case Adapter(spec):
            named = [spec.options.get(key) for key in PATH_OPTIONS]
            if "bin" not in spec.options and (variable := BINARY_VARIABLES.get(spec.name)):
                named.append(spec.env.get(variable) or os.environ.get(variable))
            for name in filter(None, named):
                _add(Path(shutil.which(name) or name), files)
        case Function(function):
            with contextlib.suppress(OSError, TypeError):  # not every callable has a source
                return [inspect.getsource(function)]
    return list(files.values())


def _programs_named(command: CheckCommand) -> Iterator[Path]:
    """Other files are left out, since the command may well write them, as it does a log."""
    yield Path(shutil.which(command.argv[0]) or command.argv[0])
    # A word may be a command line of its own, as after `sh -c`.
    parts = re.findall(r"""[^\s=;&|'"]+""", " ".join(command.argv[1:]))
    for word in dict.fromkeys((*command.argv[1:], *parts)):
        if word.endswith(SCRIPT_SUFFIXES) or _is_program(word):
            yield Path(word)
    for flag, module in itertools.pairwise(parts):
        if flag == "-m":
            yield from _module_files(Path(), module)
            yield from _module_files(Path(), f"{module}.__main__")


def _is_program(name: str) -> bool:
    if not os.path.isfile(name) or not os.access(name, os.R_OK):
        return False
    with open(name, "rb") as file:
        return file.read(4).startswith((b"#!", b"\x7fELF"))


def _add(path: Path, files: dict[Path, object]) -> None:
    """The file, and the modules beside it that it imports."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)) or path.resolve() in files:
        return
    path, status = path.resolve(), path.stat()
    if status.st_size > LARGEST_READ:
        files[path] = status.st_size, status.st_mtime_ns
        return
    source = files[path] = path.read_bytes()
    for module in _imported(source):
        for each in _module_files(path.parent, module):
            _add(each, files)


def _imported(source: bytes) -> Iterator[str]:
    with contextlib.suppress(SyntaxError, ValueError):  # it is no Python
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module or ""
                yield from (f"{node.module or ''}.{each.name}" for each in node.names)


def _module_files(folder: Path, module: str) -> tuple[Path, Path]:
    stem = folder.joinpath(*module.split("."))
    return Path(f"{stem}.py"), stem / "__init__.py"
