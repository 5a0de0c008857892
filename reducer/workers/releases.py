"""A release of a backend in a private environment, made on first use and then kept.

    release = release_of("ort", "1.20.1")
    release.fetch(print)        # says what it does, and does nothing if it is there
    release.python              # the environment's interpreter

`parse_spec("ort:version=1.20.1")` gives a SPEC that runs there. Nothing is ever installed in the
user's own environment. It imports nothing heavy, as every run reads a SPEC at its start.
"""

import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

from reducer.errors import InputError
from reducer.workers.package_index import uv_settings

CACHE_VARIABLE = "ONNX_REDUCE_CACHE"
CACHE_PARTS = ENVIRONMENTS, DOWNLOADS = "environments", "downloads"
PACKAGES = {
    "ort": ("onnxruntime",),
    "ort-transformers": ("onnxruntime",),
    "onnx-reference": ("onnx",),
    "iree": ("iree-base-compiler", "iree-base-runtime"),
    "openvino": ("openvino",),
    "tvm": ("apache-tvm",),
    "tract": ("tract",),
    "onnxsim": ("onnxsim",),
    "onnxslim": ("onnxslim",),
    "onnxoptimizer": ("onnxoptimizer",),
    "onnxscript": ("onnxscript",),
    "opset": ("onnx",),
    "onnxconverter-fp16": ("onnxconverter-common",),
    "ort-quantize": ("onnxruntime",),
}
ORT_BUILDS = {
    "cuda": "onnxruntime-gpu",
    "tensorrt": "onnxruntime-gpu",
    "openvino": "onnxruntime-openvino",
    "dml": "onnxruntime-directml",
}
"""The package that has a provider, where it is not `onnxruntime`."""
ORT_PLUGINS = {"webgpu": "onnxruntime-ep-webgpu"}
"""These have releases of their own, and the newest is taken."""
COMPANIONS = {
    "ort-transformers": ("sympy", "packaging"),
    "ort-quantize": ("sympy", "packaging"),
    "onnx-reference": ("pillow",),
    "onnxsim": ("onnxruntime",),  # with which both fold constants, where it is installed
    "onnxslim": ("onnxruntime",),
    # A result's snippet.py runs the tool and the model that it makes in one interpreter.
    **dict.fromkeys(
        ("onnxoptimizer", "onnxscript", "opset", "onnxconverter-fp16"), ("onnxruntime",)
    ),
}
"""What a backend imports without declaring it, besides numpy, onnx and ml_dtypes."""
OLD_RELEASES: dict[str, dict[tuple[int, ...], str]] = {
    "onnxruntime": {(1, 19): "numpy<2", (1, 24): "onnx<1.19"},
    "onnx": {(1, 17): "numpy<2"},
    "iree-compiler": {(20240901,): "numpy<2", (20250101,): "onnx<1.17"},
    "iree-base-compiler": {(3, 8): "onnx<1.19"},
    "openvino": {(2024, 4): "numpy<2"},
}
"""What a package needs before a release, and did not declare: numpy 2 broke the modules that were
built for numpy 1, and onnx 1.19 dropped names that importers and optimizers had used."""
_FIRST_IREE_DATE = 20000000  # its releases were dates, under other names, until November 2024


@dataclass(frozen=True)
class Release:
    package: str
    version: str
    """Empty for whichever is the newest when it is first fetched."""
    requirements: tuple[str, ...]
    base_python: str | None = None
    """The interpreter that the environment is made from, if it is not ours."""

    @property
    def folder(self) -> Path:
        base = self.base_python or sys.executable
        base = os.path.realpath(shutil.which(base) or base)
        key = hashlib.sha256(ascii((self.requirements, base)).encode()).hexdigest()[:8]
        return cache_folder() / ENVIRONMENTS / f"{self.package}-{self.version or 'newest'}-{key}"

    @property
    def python(self) -> str:
        return _python_in(self.folder)

    @property
    def is_fetched(self) -> bool:
        return os.path.exists(self.python)

    def fetch(self, announce: Callable[[str], None]) -> None:
        """Raises InputError if it cannot be had. An environment appears whole or not at all."""
        if self.is_fetched:
            return
        announce(f"Fetching {self} from your package index, once, into {self.folder}.")
        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{self.folder}.lock"):
                if not self.is_fetched:  # by the run that we waited for
                    self._build()
        except OSError as error:
            raise InputError(
                f"{self} cannot be put in {cache_folder()}: {error.strerror}. Name another "
                f"folder in the variable {CACHE_VARIABLE}."
            ) from None

    def __str__(self) -> str:
        return f"{self.package} {self.version}".strip()

    def _build(self) -> None:
        prefix, parent = f".{self.folder.name}-", self.folder.parent
        # A run that was killed left its work, or the interpreter behind an environment is gone.
        for stale in (*parent.glob(f"{prefix}*"), self.folder):
            shutil.rmtree(stale, ignore_errors=True)
        flags, env = uv_settings()
        with tempfile.TemporaryDirectory("", prefix, parent, ignore_cleanup_errors=True) as work:
            made, base = Path(work, "environment"), self.base_python or sys.executable
            Path(work, "uv.toml").touch()  # or uv looks for one in the folders above
            self._uv(["venv", "--relocatable", "--python", base, str(made)], work, env)
            install = ["pip", "install", "--python", _python_in(made), "--only-binary", ":all:"]
            self._uv([*install, *flags, *self.requirements], work, env)
            made.rename(self.folder)

    def _uv(self, arguments: list[str], work: str, env: dict[str, str]) -> None:
        """Not in the current directory: a stranger's folder could name an index in its uv.toml."""
        ours = [
            "--no-python-downloads",
            "--color=never",
            f"--cache-dir={cache_folder() / DOWNLOADS}",
        ]
        done = subprocess.run(
            [find_uv_bin(), *ours, "--quiet", *arguments],
            cwd=work,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        if done.returncode:
            remedy = (
                "Check the version. If it has no wheel for this Python, add python= with one that "
                "it supports."
                if self.version
                else f"Install {self.package} or another build of it, and run again."
            )
            raise InputError(
                f"{self} cannot be fetched from your package index. {remedy} uv says:\n"
                f"{done.stderr.strip()[-1500:]}"
            )


def release_of(
    backend: str, version: str, provider: str = "", base_python: str | None = None
) -> Release:
    """Of a built-in backend. `provider` picks among the builds of ONNX Runtime."""
    if backend not in PACKAGES:
        option = "package" if backend == "ort-web" else "bin"
        raise InputError(
            f"{backend} is not on PyPI, so it has no version=. Name a build with {option}=."
        )
    if version and not re.fullmatch(r"\d[\w.+]{0,60}", version, re.ASCII):
        raise InputError(f"version={version} is not the number of a release, such as 1.20.1.")
    number, packages = tuple(map(int, re.findall(r"\d+", version))), PACKAGES[backend]
    if backend == "iree" and number > (_FIRST_IREE_DATE,):
        packages = ("iree-compiler", "iree-runtime")
    caps = [cap for fixed, cap in OLD_RELEASES.get(packages[0], {}).items() if () < number < fixed]
    providers = re.findall(r"\w+", provider.lower().replace("executionprovider", ""))
    if backend == "ort":
        packages = (next(filter(None, map(ORT_BUILDS.get, providers)), packages[0]),)
    plugins = [ORT_PLUGINS[each] for each in providers if each in ORT_PLUGINS]
    pinned = [f"{each}=={version}" if version else each for each in packages]
    named = {*packages, *(cap.partition("<")[0] for cap in caps)}
    rest = [
        e for e in ("numpy", "onnx", "ml_dtypes", *COMPANIONS.get(backend, ())) if e not in named
    ]
    return Release(packages[0], version, (*pinned, *plugins, *caps, *rest), base_python)


def cache_folder() -> Path:
    if named := os.environ.get(CACHE_VARIABLE):
        return Path(os.path.abspath(os.path.expanduser(named)))
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.path.abspath(caches), "onnx-reduce")


def cached_environments() -> list[Path]:
    found = (cache_folder() / ENVIRONMENTS).glob("[!.]*")
    return sorted(each for each in found if each.is_dir())


def cached_bytes() -> int:
    """Environments share their files through hard links, which count once."""
    sizes, folders = {}, [str(cache_folder() / part) for part in CACHE_PARTS]
    while folders:
        # Another run may be fetching.
        with contextlib.suppress(FileNotFoundError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif entry.inode() not in sizes:
                    sizes[entry.inode()] = entry.stat(follow_symlinks=False).st_size
    return sum(sizes.values())


def _python_in(environment: Path) -> str:
    return str(environment / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python"))
