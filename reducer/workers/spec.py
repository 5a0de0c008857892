"""SPECs: `name:key=value,...`, for a built-in backend or an adapter file."""

import difflib
import importlib.util
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from reducer.errors import InputError
from reducer.workers.releases import Release, release_of

ADAPTERS = Path(__file__).parent.with_name("adapters")
BUILT_IN = (
    "ort",
    "ort-web",
    "onnx-reference",
    "ort-transformers",
    "glow",
    "onnx-mlir",
    "iree",
    "openvino",
    "tvm",
    "tract",
)
TRANSFORM_FILES = ADAPTERS / "transforms"
TRANSFORMS = (
    "onnxsim",
    "onnxslim",
    "onnxoptimizer",
    "onnxscript",
    "opset",
    "onnxconverter-fp16",
    "ort-quantize",
    "ort-transformers",
)
COMMAND = "the command"
"""The name of a transform that is a command line."""
ON_ONNXRUNTIME = ("ort", "ort-transformers", "ort-quantize")
BINARY_VARIABLES = {"glow": "GLOW_REPRO", "onnx-mlir": "ONNX_MLIR"}
"""Where a backend that is a program is looked for, after `bin=` and before PATH."""
WHERE_INSTALLED = ("bin", "package")
"""Options that only say where a built-in backend is, which it also finds by itself."""
PATH_OPTIONS = (*WHERE_INSTALLED, "custom_ops", "plugin")
DEFAULT_BACKEND = "ort"
DEFAULT_REFERENCE = "ort:opt=none"

Role = Literal["backend", "transform"]

_SHORTEST_SECRET = 6  # "1" or "false" cannot be told from the words around it
_KEY = r"[A-Za-z_][\w.]*"


@dataclass(frozen=True)
class Spec:
    name: str
    """A built-in backend or transform, or the name of the user's file."""
    adapter: Path
    options: Mapping[str, str] = field(default_factory=dict)
    python: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    share_env: tuple[str, ...] = ()
    """The variables whose values a result may hold."""
    release: Release | None = None
    """What must be fetched before `python` can be started."""
    via: tuple[str, ...] = ()
    """A command that runs the words after it elsewhere. The other paths are then that machine's."""
    role: Role = "backend"

    @property
    def via_text(self) -> str:
        return shlex.join(self.via)

    @property
    def named_python(self) -> str | None:
        """`python=` as the user gave it."""
        is_private = self.release and self.python == self.release.python
        return self.release.base_python if self.release and is_private else self.python

    @property
    def version(self) -> str:
        """`version=`, if the user gave it."""
        return self.release.version if self.release else ""

    @property
    def built_in(self) -> bool:
        return self.name in (*BUILT_IN, *TRANSFORMS, COMMAND)

    @property
    def secrets(self) -> dict[str, str]:
        """The values to take out of a text that quotes them, by the name of their variable."""
        return {
            name: value
            for name, value in self.env.items()
            if name not in self.share_env
            and len(value) >= _SHORTEST_SECRET
            and not (os.path.isabs(value) and os.path.exists(value))
        }

    @property
    def label(self) -> str:
        """Without what only means something on this machine."""
        if self.name == COMMAND:
            return COMMAND
        options = {
            key: os.path.basename(value) if key in PATH_OPTIONS else value
            for key, value in self.options.items()
            if key != "bin" and not (self.built_in and key in WHERE_INSTALLED)
        }
        return str(Spec(self.name, self.adapter, options | self._version_option()))

    def _version_option(self) -> dict[str, str]:
        return {"version": self.version} if self.version else {}

    def __str__(self) -> str:
        if self.name == COMMAND:
            return self.options["run"]
        pairs = [*self.options.items(), *self._version_option().items()]
        pairs += [(f"env.{k}", v) for k, v in self.env.items()]
        if self.share_env:
            pairs.append(("share_env", ",".join(self.share_env)))
        if self.via:
            pairs.append(("via", self.via_text))
        if self.named_python:
            pairs.append(("python", self.named_python))
        return self.name + (":" if pairs else "") + ",".join(f"{k}={v}" for k, v in pairs)


def parse_spec(text: str | os.PathLike[str], role: Role = "backend") -> Spec:
    text, known = os.fspath(text), BUILT_IN if role == "backend" else TRANSFORMS
    if file := re.fullmatch(r"(.*?\.py)(?::(.*))?", text, re.DOTALL):
        name, rest = file[1], file[2] or ""
    if not file or text.partition(":")[0] in known:
        name, _, rest = text.partition(":")
    if name in known and name in TRANSFORMS:  # a backend too, of the parts that `parts_of` gives
        role = "transform"
    adapter = _find_adapter(name) if role == "backend" else _find_transform(name)
    options = _parse_options(text, rest)
    python = options.pop("python", None)
    env = {key[4:]: options.pop(key) for key in list(options) if key.startswith("env.")}
    shared = tuple(re.findall(r"[^,;+\s]+", options.pop("share_env", "")))
    if unset := [each for each in shared if each not in env]:
        raise InputError(f"share_env= names {unset[0]}, but the SPEC has no env.{unset[0]}=.")
    name = name if name in known else adapter.name
    if "via" in options:
        via = _parse_via(options.pop("via"))
        if name in known and "version" in options:
            raise InputError(
                "version= fetches a release to this machine, so it does not go with via=. "
                "Install the release on the far side, and name its interpreter with python=."
            )
        return Spec(name, adapter, options, python, env, shared, via=via, role=role)
    for key in PATH_OPTIONS:
        if name in BUILT_IN and key in options:
            options[key] = anchored(
                os.path.join(options[key], "") if key == "package" else options[key]
            )
    python, release = python and anchored(python), None
    if name in known and "version" in options:
        if not (version := options.pop("version")):
            raise InputError(f"In {text!r}, version= needs the number of a release.")
        release = release_of(name, version, options.get("provider", ""), python)
    elif name in ON_ONNXRUNTIME and not (python or "PYTHONPATH" in env or _has_onnxruntime()):
        release = release_of(name, "", options.get("provider", ""))
    python = release.python if release else python
    return Spec(name, adapter, options, python, env, shared, release, role=role)


def default_reference(*named: Spec | None) -> Spec:
    """With any custom operators that the user has named."""
    spec = parse_spec(DEFAULT_REFERENCE)
    for other in named:
        if other and other.built_in and "custom_ops" in other.options:
            options = {**spec.options, "custom_ops": other.options["custom_ops"]}
            return replace(spec, options=options, python=other.python, env=other.env, via=other.via)
    return spec


def _parse_via(command: str) -> tuple[str, ...]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"via={command} cannot be split into words: {error}.") from None
    if not words:
        raise InputError("via= needs a command, as in via=ssh HOST or via=docker exec -i NAME.")
    return (anchored(words[0]), *words[1:])


def _has_onnxruntime() -> bool:
    """In any build. An uninstalled one can leave an empty folder, which has no origin."""
    found = importlib.util.find_spec("onnxruntime")
    return bool(found and found.origin)


def anchored(path: str) -> str:
    """A path that holds from any directory; a bare name that is no file is left for PATH."""
    path = os.path.expanduser(path)
    # Links are not resolved: a virtual environment's python is one.
    return os.path.abspath(path) if os.path.dirname(path) or os.path.isfile(path) else path


def suggestion(word: str, known: list[str] | tuple[str, ...]) -> str:
    close = difflib.get_close_matches(word, known, n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def _find_adapter(name: str) -> Path:
    if name in BUILT_IN:
        return ADAPTERS / f"{name.replace('-', '_')}.py"
    if name in TRANSFORMS:
        raise InputError(f"{name} rewrites a model, and runs none. Give it as --transform {name}.")
    if not name.endswith(".py"):
        raise InputError(
            f"Unknown backend {name!r}.{suggestion(name, BUILT_IN)} "
            f"Use one of {', '.join(BUILT_IN)}, or the path of an adapter file ending in .py."
        )
    return _users_file(name, "adapter")


def _find_transform(name: str) -> Path:
    if name in TRANSFORMS:
        return TRANSFORM_FILES / f"{name.replace('-', '_')}.py"
    if not name.endswith(".py"):
        raise InputError(
            f"Unknown transform {name!r}.{suggestion(name, TRANSFORMS)} "
            f"Use one of {', '.join(TRANSFORMS)}, the path of a file ending in .py, or a command "
            "that reads {model} and writes {output}."
        )
    return _users_file(name, "transform")


def _users_file(name: str, kind: str) -> Path:
    path = Path(name).expanduser().absolute()
    if not path.is_file():
        raise InputError(f"{name}: there is no such {kind} file.")
    return path


def _parse_options(text: str, rest: str) -> dict[str, str]:
    options: dict[str, str] = {}
    # A comma that no `key=` follows belongs to the value, as in disable=A,B.
    for item in re.split(rf",(?=\s*{_KEY}=)", rest) if rest else ():
        pair = re.fullmatch(rf"\s*({_KEY})=(.*)", item, re.DOTALL)
        if not pair:
            raise InputError(f"In {text!r}, {item!r} is not key=value. Write name:key=value,...")
        if pair[1] in options:
            raise InputError(f"In {text!r}, the option {pair[1]!r} is given twice.")
        options[pair[1]] = pair[2]
    return options
