"""onnxruntime-web's WebAssembly build, the one that browsers run, under Node.js."""

import contextlib
import functools
import json
import mmap
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Options = dict[str, str]

INSTALL = "npm install onnxruntime-web"
OPTIONS = {
    "opt": "graph optimization level: none, basic, extended or all (default)",
    "disable": "passes and rewrite rules to turn off, separated by , ; or +",
    "threads": "threads within an operator (default 1)",
    "package": "folder of onnxruntime-web, or of a project that has installed it",
    "bin": "path of node (default: on PATH)",
}

PACKAGE = "onnxruntime-web"
LEVELS = {"none": "disabled", "basic": "basic", "extended": "extended", "all": "all"}
TYPES = re.compile(r"bool|float(16|32|64)|u?int(8|16|32|64)")
LIMITS = re.compile(
    r"ERROR_CODE: 9,|No Op registered for|is not a registered function/op|"
    r"Unsupported model IR version|official support for domain|only \*guarantees\* support|"
    r"unsupported (data )?type|non-tensor|bad_alloc|failed to allocate a buffer"
)
NOISE = re.compile(
    r"^.*?ERROR_CODE: \d+, ERROR_MESSAGE: |In Node, .*? , Error |"
    r"\S+\.(?:cc|h|cpp):\d+ (?:[^(']*::[^(']*\(.*?\)(?: const)?(?: \[.*?\])? )?"
)
# One line of JSON answers each line of JSON. A tensor's elements are in the file that it names.
SERVER = r"""
const fs = require("fs"), readline = require("readline");
const ort = require(process.argv[1]);
ort.env.wasm.numThreads = Number(process.argv[2]);
let session;
const arrays = {
  bool: Uint8Array, float16: Uint16Array, float32: Float32Array, float64: Float64Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};
const bytes = (file) => new Uint8Array(fs.readFileSync(file));
const methods = {
  greet: () => null,
  async compile({ model, weights, settings }) {
    const earlier = session;
    session = undefined;
    await earlier?.release?.();
    const externalData = Object.entries(weights).map(([path, at]) => ({ path, data: bytes(at) }));
    session = await ort.InferenceSession.create(bytes(model), { ...settings, externalData });
  },
  async run({ feeds, folder }) {
    const tensors = feeds.map(({ name, type, dims, file, strings }) =>
      [name, new ort.Tensor(type, strings ?? new arrays[type](bytes(file).buffer), dims)]);
    const results = await session.run(Object.fromEntries(tensors));
    return session.outputNames.map((name, at) => {
      const { type, dims, data } = results[name], file = `${folder}/output${at}`;
      if (type === "string") return { type, dims, strings: data };
      fs.writeFileSync(file, new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
      return { type, dims, file };
    });
  },
};
(async () => {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const request = JSON.parse(line), reply = {};
    try {
      reply.value = await methods[request.method](request);
    } catch (error) {
      // A C++ exception that nothing caught arrives as its address.
      const trap = error instanceof WebAssembly.RuntimeError, said = error?.message;
      reply.error = trap ? `WebAssembly trap: ${said}` : (said ?? "uncaught C++ exception");
      reply.broken = trap || said === undefined;
    }
    process.stdout.write(`\nreply ${JSON.stringify(reply)}\n`);
  }
  process.exit();
})();
"""


class Compiled(NamedTuple):
    model: str
    options: Options


class Node:
    """The child process. It holds one model at a time, and ends when its input does."""

    def __init__(self, command: tuple[str, ...]) -> None:
        self.command, self.log = command, ""
        self.holds: Compiled | None = None
        self.process: subprocess.Popen[bytes] | None = None

    def ask(self, method: str, **arguments: Any) -> Any:
        """Afterwards, `log` is what it wrote to stderr meanwhile."""
        if self.process is None:
            self.stderr = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(
                self.command, stdin=pipe, stdout=pipe, stderr=self.stderr
            )
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps({"method": method, **arguments}).encode() + b"\n")
            self.process.stdin.flush()
        line = next((each for each in self.process.stdout if each.startswith(b"reply ")), None)
        self.stderr.seek(0)
        self.log = self.stderr.read().decode(errors="replace")
        self.stderr.truncate(self.stderr.seek(0))
        if line is None:
            raise subprocess.CalledProcessError(self.stop(), "node", stderr=self.log[-4000:])
        reply = json.loads(line.removeprefix(b"reply "))
        if reply.get("broken"):  # The memory of the WebAssembly module can no longer be trusted.
            self.stop()
        if "error" in reply:
            kind = NotImplementedError if LIMITS.search(reply["error"]) else RuntimeError
            raise kind(NOISE.sub("", reply["error"]).strip())
        return reply.get("value")

    def stop(self) -> int:
        assert self.process
        process, self.process, self.holds = self.process, None, None
        self.stderr.close()
        with contextlib.suppress(BrokenPipeError), process:  # This closes its input.
            pass
        return process.wait()


def version(options: Options) -> str:
    settings(options)
    try:
        node(options).ask("greet")
    except subprocess.CalledProcessError as error:
        said = error.stderr
        reason = next(iter(re.findall(r"^\w*Error\b.*", said, re.MULTILINE)), said.strip())
        raise ValueError(f"node cannot load {PACKAGE}: {reason}") from error
    return str(_manifest(_package(options.get("package")))["version"])


def compile(model: str, options: Options) -> Compiled:
    try:
        load(compiled := Compiled(model, options))
    except NotImplementedError as error:
        if options.get("opt") == "none":
            raise
        # A missing kernel is no limit where an optimization made the node that needs it.
        load(Compiled(model, {**options, "opt": "none"}))
        raise RuntimeError(str(error)) from error
    return compiled


def run(compiled: Compiled, feeds: dict[str, Any]) -> list[Any]:
    server = node(compiled.options)
    if server.holds is not compiled:
        load(compiled)
    with tempfile.TemporaryDirectory() as folder:
        tensors = [
            {"name": name, **_written(value, Path(folder, f"input{at}"))}
            for at, (name, value) in enumerate(feeds.items())
        ]
        return list(map(_read, server.ask("run", feeds=tensors, folder=folder)))


def load(compiled: Compiled, log_level: int = 4) -> None:
    server, (model, options) = node(compiled.options), compiled
    server.holds = None
    chosen = {**settings(options), "logSeverityLevel": log_level}
    server.ask("compile", model=model, weights=_external_data(model), settings=chosen)
    server.holds = compiled


def disabled(options: Options) -> list[str]:
    return re.findall(r"[^,;+\s]+", options.get("disable", ""))


def settings(options: Options) -> dict[str, Any]:
    """The second argument of `InferenceSession.create`."""
    if (level := options.get("opt", "all")) not in LEVELS:
        raise ValueError(f"opt={level} is unknown: use one of {', '.join(LEVELS)}")
    chosen: dict[str, Any] = {"graphOptimizationLevel": LEVELS[level]}
    if names := disabled(options):
        chosen["extra"] = {"optimization": {"disable_specified_optimizers": ";".join(names)}}
    return chosen


def node(options: Options) -> Node:
    return _node(options.get("bin", "node"), options.get("package"), options.get("threads", "1"))


@functools.cache
def _node(program: str, package: str | None, threads: str) -> Node:
    if not (threads.isdecimal() and int(threads)):
        raise ValueError(f"threads={threads} is not a whole number of 1 or more")
    if not (path := shutil.which(program)):
        raise ValueError(f"{program} was not found: install Node.js, or name it with bin=PATH")
    return Node((path, "-e", SERVER, str(_package(package)), threads))


@functools.cache
def _package(named: str | None) -> Path:
    places = (
        [Path(named), Path(named, PACKAGE), Path(named, "node_modules", PACKAGE)] if named else []
    )
    for place in places or _usual_places():
        if _manifest(place).get("name") == PACKAGE:
            return place.absolute()
    raise ValueError(
        f"{PACKAGE} was not found{f' in {named}' if named else ''}: run `{INSTALL}` in the current "
        "folder, or name the folder where you did so with package=DIR"
    )


def _usual_places() -> Iterator[Path]:
    """NODE_PATH, the projects that this file lies in, and npm's global packages."""
    for folder in filter(None, os.environ.get("NODE_PATH", "").split(os.pathsep)):
        yield Path(folder, PACKAGE)
    yield from (folder / "node_modules" / PACKAGE for folder in Path(__file__).absolute().parents)
    if npm := shutil.which("npm"):
        asked = [npm, "root", "--global", "--no-update-notifier"]
        if root := subprocess.run(asked, capture_output=True).stdout.strip():
            yield Path(os.fsdecode(root), PACKAGE)


def _manifest(folder: Path) -> dict[str, Any]:
    file = folder / "package.json"
    return dict(json.loads(file.read_bytes())) if file.is_file() else {}


def _external_data(model: str) -> dict[str, str]:
    """WebAssembly sees no files, so it is handed those that the model names as a `location`."""
    with open(model, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        names = set()
        for found in re.finditer(rb"\n\x08location\x12([\x80-\xff]?[\0-\x7f])", content):
            length = sum((byte & 127) << 7 * at for at, byte in enumerate(found[1]))
            names.add(content[found.end() : found.end() + length].decode(errors="replace"))
    files = {name: os.path.join(os.path.dirname(model), name) for name in names}
    return {name: path for name, path in files.items() if os.path.isfile(path)}


def _written(value: Any, file: Path) -> dict[str, Any]:
    if not isinstance(value, np.ndarray | np.generic):
        raise NotImplementedError("inputs that are sequences or optionals")
    array = np.asarray(value)
    if array.dtype.kind in "OU":
        return {"type": "string", "dims": array.shape, "strings": list(map(str, array.flat))}
    if not TYPES.fullmatch(array.dtype.name):
        raise NotImplementedError(f"inputs of type {array.dtype.name}")
    file.write_bytes(array.tobytes())
    return {"type": array.dtype.name, "dims": array.shape, "file": str(file)}


def _read(tensor: dict[str, Any]) -> Any:
    kind, shape = tensor["type"], tensor["dims"]
    if kind == "string":
        return np.array(tensor["strings"], object).reshape(shape)
    return np.fromfile(tensor["file"], kind).reshape(shape)
