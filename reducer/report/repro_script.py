"""Runs the model on the backend and says whether the bug is still there.

    python repro.py [option=value ...]      for example bin=PATH, for a backend that is a program
    python repro.py --version               only load the backend, and name its release

Where there is a folder `transforms`, its tools first rewrite the model. The option
transform1.KEY=VALUE goes to the first of them, and transform1.python=PATH runs it in that Python.

It exits with 1 while the bug is there, 0 once it is fixed, and 2 if it could not tell.
It needs numpy and the backend, and was written by onnx-reduce.
"""

from __future__ import annotations

import contextlib
import faulthandler
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path
from typing import Any

CASE: dict[str, Any] = {}

HERE = Path(__file__).resolve().parent
FIXED, PRESENT, COULD_NOT_RUN = 0, 1, 2
ANYTHING = "\u2026"  # in a known message, where it named the reporter's machine
TRANSFORM_ADAPTER = "transforms/transform_adapter"
KEPT_BYTES = 100_000  # of what the backend prints, which may never end


def load(name: str) -> Any:
    """A file beside this one, under a name that cannot shadow a package."""
    spec = importlib.util.spec_from_file_location(f"repro_{name}", HERE / f"{name}.py")
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.dont_write_bytecode = True
    spec.loader.exec_module(module)
    sys.dont_write_bytecode = False
    return module


def snapshot(value: Any) -> Any:
    """Copies as numpy arrays, which a later run cannot change."""
    import numpy as np

    if isinstance(value, dict):
        return {name: snapshot(item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [snapshot(item) for item in value]
    if value is None:
        return None
    array = np.array(value)
    if array.dtype.kind not in "OST":
        return array
    texts = [
        t.decode("utf-8", "surrogateescape") if isinstance(t, bytes) else t for t in array.flat
    ]
    return np.array(texts, object).reshape(array.shape)


def maps_as_pairs(value: Any) -> Any:
    """Each dict as `[keys, values]`, sorted by key, which is how maps are compared."""
    import numpy as np

    if not isinstance(value, dict):
        return list(map(maps_as_pairs, value)) if isinstance(value, list) else value
    keys = sorted(value)
    values = np.array([value[key] for key in keys])
    return snapshot([np.array(keys), values.astype("f4") if values.dtype == float else values])


def describe_differences(expected: dict[str, Any], got: dict[str, Any]) -> list[str]:
    compare, lines = load("compare"), []
    for name, allowed in CASE["judged"].items():
        sides = maps_as_pairs([expected[name], got[name]])
        tolerance = compare.Tolerance(*allowed)
        if difference := compare.compare(*sides, tolerance):
            lines.append(f"output {name!a}: {difference.summary}")
            rows = compare.side_by_side(*sides, tolerance)
            lines += [f"  {at:<14} expected {a:<14} got {b}" for at, a, b in rows]
    return lines


def version_of(adapter: Any, options: dict[str, str]) -> str:
    return str(adapter.version(options)) if hasattr(adapter, "version") else ""


def load_adapter(tool: str) -> Any:
    """Of the transform in that file, or else of the backend."""
    return load(TRANSFORM_ADAPTER).TransformAdapter(load(tool)) if tool else load("adapter")


def fitted(values: dict[str, Any], declared: dict[str, Any]) -> dict[str, Any]:
    """A transform may drop an input, and make inputs and outputs 16-bit floats."""
    if not CASE["transforms"]:
        return values
    retyped, numpy_type = load(TRANSFORM_ADAPTER).retyped, load("read_pb").numpy_type
    return {name: retyped(values[name], numpy_type(kind)) for name, kind in declared.items()}


def has_left_the_device(adapter: Any, compiled: Any) -> bool:
    """Whether the backend leaves more to the CPU than it did for the reporter."""
    now = adapter.fallback(compiled) if hasattr(adapter, "fallback") else None
    nodes, unused = CASE["fallback"] or (float("inf"), False)  # a crash does not tell
    return bool(now and (len(now["nodes"]) > nodes or now["device_unused"] > unused))


def attempt(options: dict[str, str], model: str, tool: str) -> None:
    """The child process: compile once and run. What happens is logged as it happens."""

    def log(**entry: Any) -> None:
        print(json.dumps(entry), file=events, flush=True)

    def begin(stage: str) -> None:
        log(stage=(stage := "transform" if tool else stage))
        faulthandler.dump_traceback_later(CASE["limits"][stage], exit=True, file=watchdog)

    adapter, faults = load_adapter(tool), load("faults")
    read_pb, data = load("read_pb"), HERE / "test_data_set_0"
    inputs, outputs = read_pb.declared(HERE / CASE["model"])
    taken, given = read_pb.declared(Path(model))
    feeds = fitted(read_pb.values(data, "input", inputs), taken)
    first = HERE / "test_data_set_1"
    earlier = None
    if CASE["earlier_run"] and not tool:
        earlier = fitted(read_pb.values(first, "input", inputs), taken)
    expected = read_pb.values(data, "output", outputs) if CASE["judged"] else {}
    with open("events", "w") as events, open("watchdog", "w") as watchdog:
        log(version=version_of(adapter, options))
        try:
            begin("compile")
            compiled = adapter.compile(model, options)
            if earlier is not None:  # the bug needs a run on other inputs first
                begin("run")
                adapter.run(compiled, snapshot(earlier))
            results = []
            for _ in range(1 if tool else CASE["runs"]):
                begin("run")
                results.append(snapshot(adapter.run(compiled, snapshot(feeds))))
        except BaseException as error:
            log(fault=faults.describe_exception(error))
            return
        finally:
            faulthandler.cancel_dump_traceback_later()
        log(stage="compare", moved=has_left_the_device(adapter, compiled))
        for result in [] if tool else results:
            if not isinstance(result, dict):
                items = result if isinstance(result, list) else [result]
                result = dict(zip(given, items, strict=True))
            log(differences=describe_differences(expected, fitted(result, outputs)))


def keep_the_end(pipe: int, kept: bytearray) -> None:
    while chunk := os.read(pipe, KEPT_BYTES):
        kept[:] = (kept + chunk)[-KEPT_BYTES:]
    os.close(pipe)


def stages(options: dict[str, str]) -> list[tuple[dict[str, Any], dict[str, str]]]:
    """Each transform and then the backend, with the options that are its own."""
    found, rest = [], dict(options)
    for tool in CASE["transforms"]:
        own = [key for key in rest if key.startswith(tool["prefix"])]
        found.append((tool, {key[len(tool["prefix"]) :]: rest.pop(key) for key in own}))
    return [*found, ({"name": CASE["backend"], "version": CASE["version"], "file": ""}, rest)]


def trial(options: dict[str, str], heap_fill: int) -> list[dict[str, Any]]:
    """Each stage gets what the one before it wrote. Returns their events."""
    events: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as made:
        model = str(HERE / CASE["model"])
        for tool, own in stages(options):
            target, python = os.path.join(tempfile.mkdtemp(dir=made), "model.onnx"), sys.executable
            if tool["file"]:
                own[load(TRANSFORM_ADAPTER).TARGET], python = target, own.pop("python", python)
            seen = in_process(python, [own, model, tool["file"]], heap_fill)
            events += [{**event, "tool": tool} for event in seen]
            if "fault" in events[-1]:
                break
            model = target
    return events


def in_process(python: str, request: list[Any], heap_fill: int) -> list[dict[str, Any]]:
    """One fresh process, so that a crash or hang is seen and not suffered. Returns its events."""
    env = {**os.environ, **CASE["env"]}
    if heap_fill:  # glibc then fills new memory, so that reading it unwritten shows
        env.update(MALLOC_PERTURB_=str(heap_fill), GLIBC_TUNABLES="glibc.malloc.tcache_count=0")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # A session's leader is ended with its children by whoever started it.
        apart = sys.platform != "win32" and os.getsid(0) != os.getpid()
        (pipe, out), printed = os.pipe(), bytearray()
        command = [python, str(HERE / "repro.py"), "--child", json.dumps(request)]
        with open(out, "wb") as log:
            child = subprocess.Popen(
                command, cwd=folder, env=env, stdout=log, stderr=log, start_new_session=apart
            )
        reader = threading.Thread(target=keep_the_end, args=(pipe, printed), daemon=True)
        reader.start()
        try:
            code = child.wait()
        finally:
            if sys.platform != "win32" and apart:
                with contextlib.suppress(OSError):
                    os.killpg(child.pid, signal.SIGKILL)
        reader.join(1)  # a program that the backend started may still hold the pipe
        said = printed.decode(errors="replace")
        events = []
        if (folder / "events").exists():
            events = [json.loads(line) for line in (folder / "events").read_text().splitlines()]
        stage = next((each["stage"] for each in reversed(events) if "stage" in each), None)
        if stage is None or (code and stage == "compare"):
            raise RuntimeError(said.strip() or f"its process ended with {code}")
        if (folder / "watchdog").stat().st_size:
            message = f"no answer within {CASE['limits'][stage]:.3g} s"
            events.append({"fault": {"kind": "hang", "message": message}})
        elif stage != "compare" and "fault" not in events[-1]:
            message = load("faults").death_message(code, said)
            events.append({"fault": {"kind": "crash", "signal": max(0, -code), "message": message}})
        return events


def is_the_bug(fault: dict[str, Any], tool: dict[str, Any], version: str) -> bool:
    """`version` is that of the tool that ran."""
    known, faults = CASE["fault"], load("faults")
    where = tool["name"] if tool["file"] else ""
    if not known or (known["kind"], known["tool"]) != (fault["kind"], where):
        return False
    if fault["kind"] == "hang" or (fault["kind"] == "crash" and CASE["trials"] > 1):
        return True
    pattern, blamed = faults.signature(fault["message"], CASE["operators"], CASE["tensors"])
    if re.fullmatch(".*".join(map(re.escape, known["pattern"].split(ANYTHING))), pattern):
        pattern = known["pattern"]
    both = (known["pattern"], known["blamed"]), (pattern, blamed)
    same_message = faults.same_signature(*both) or (
        version != tool["version"] and faults.is_reworded(*both)
    )
    return bool(same_message and known["signal"] == fault.get("signal", 0))


def objection_to(option: str) -> str:
    """An option that was ignored would pass off the reported setup as the reader's."""
    if option in CASE["not_options"] or option.startswith("env."):
        return f"{option}= is no option here: run this script in the environment that you want."
    tools = [tool for tool in CASE["transforms"] if option.startswith(tool["prefix"])]
    known = tools[0]["known_options"] if tools else CASE["known_options"]
    if known is None or any(
        option.startswith(name) if name.endswith(".") else option == name for name in known
    ):
        return ""
    listed = ", ".join(name + "KEY" * name.endswith(".") for name in known)
    whose = "transform" if tools else "backend"
    return f"The {whose} has no option {option!a}. Its options: {listed or 'none'}."


def lacking(options: dict[str, str]) -> list[str]:
    """What the reporter's run had and this one has not."""
    return [
        *(f"the option {key}=" for key in CASE["options_left_out"] if key not in options),
        *(f"the variable {name}" for name in CASE["env_left_out"] if name not in os.environ),
        *CASE["not_measured"],
    ]


def main(arguments: list[str]) -> int:
    only_version = "--version" in arguments
    arguments = [each for each in arguments if each != "--version"]
    if not (HERE / "adapter.py").exists() or not all("=" in each for each in arguments):
        print(CASE["missing"] or __doc__, file=sys.stderr)
        return COULD_NOT_RUN
    options = dict(CASE["options"])
    for key, _, value in (each.partition("=") for each in arguments):
        if objection := objection_to(key):
            print(objection, file=sys.stderr)
            return COULD_NOT_RUN
        is_path = os.path.isfile(value) or (key == "package" and os.path.isdir(value))
        options[key] = os.path.abspath(value) if is_path else value
    for variable in CASE["path_variables"]:
        if os.path.isfile(os.environ.get(variable, "")):
            os.environ[variable] = os.path.abspath(os.environ[variable])
    if only_version:
        os.environ.update(CASE["env"])
        for tool, own in stages(options):
            if "python" not in own:
                print(tool["name"], version_of(load_adapter(tool["file"]), own))
        return 0
    if lacks := lacking(options):
        print(f"This run lacks what the reporter's had: {', '.join(lacks)}.")
    runs, failures, distinct, version = 0, [], set(), ""
    for number in range(CASE["trials"]):
        for event in trial(options, CASE["heap_fills"][number % len(CASE["heap_fills"])]):
            tool, version = event["tool"], event.get("version", version)
            if "version" in event and not number:
                print(f"Running {tool['name']} {event['version']}".strip(), end=". ")
                print(f"The failure was reported on {tool['version'] or 'an unnamed release'}.")
                if CASE["model"] != "model.onnx":
                    print(f"The model that is run is {CASE['model']}.")
                if CASE["judged"] and not tool["file"]:
                    print(f"The expected outputs are those stored from {CASE['reference']}.")
            if event.get("moved"):
                lacks = [*lacks, "the device"]
                print("Nodes that ran on the reporter's device are left to another one here.")
            lines = event.get("differences")
            if fault := event.get("fault"):
                lines = [f"{fault['kind']} {fault.get('signal') or ''}".strip(), fault["message"]]
                if not is_the_bug(fault, tool, version):
                    print("It fails in another way than reported:", *lines, sep="\n")
                    return COULD_NOT_RUN
            if lines is not None:
                runs += 1
                failures += [lines] if lines else []
                distinct.add(tuple(lines))
        if failures and len(distinct) > 1:
            break
    if not failures and lacks:
        print("Nothing failed, but without that it cannot tell whether the bug is fixed.")
        return COULD_NOT_RUN
    if not failures:
        print(f"The bug did not show in {runs} run(s).")
        return FIXED
    print(*failures[0], sep="\n")
    if CASE["trials"] > 1:
        print(f"{len(failures)} of {runs} runs failed, with {len(distinct)} distinct results.")
    print("The bug is present.")
    return PRESENT


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != HERE]
    if sys.argv[1:2] == ["--child"]:
        attempt(*json.loads(sys.argv[2]))
        os._exit(0)
    try:
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        sys.exit(main(sys.argv[1:]))
    except Exception:  # Python's own exit code would be 1, which means that the bug is there
        needs = [*(tool["install"] for tool in CASE["transforms"]), CASE["install"]]
        print("Could not run:", traceback.format_exc(limit=0), "\n".join(needs), file=sys.stderr)
        sys.exit(COULD_NOT_RUN)
