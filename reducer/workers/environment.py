"""The variables with which a backend's process starts."""

import os
from pathlib import Path

from reducer.workers.spec import BINARY_VARIABLES, Spec, anchored

TELEMETRY_OFF = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}
FILL_BYTES = (165, 190, 60, 77, 201, 33, 131, 250)  # as floats: huge, ordinary, tiny, negative
WARM_FILLS = (0, *FILL_BYTES[:2])
"""Of the workers that take turns at a case. The first has a plain heap."""
TEMPORARY_FOLDER_VARIABLES = ("TMPDIR", "TEMP", "TMP")


def backend_environment(spec: Spec) -> dict[str, str]:
    """The environment in which a backend runs, whatever its working directory."""
    # numpy's thread pool spins a while in each new process, and a process with one is not forked.
    quiet = {"OPENBLAS_NUM_THREADS": "1"} if spec.built_in else {}
    if spec.via:  # these are added to the far side's own, and none of ours go there
        return {**quiet, **spec.env, **TELEMETRY_OFF}
    env = {**quiet, **os.environ, **spec.env, **TELEMETRY_OFF}
    if spec.release and "PYTHONPATH" not in spec.env:  # a build there would pass for the release
        env.pop("PYTHONPATH", None)
    if (variable := BINARY_VARIABLES.get(spec.name)) and env.get(variable):
        env[variable] = anchored(env[variable])
    if env.get("PYTHONPATH"):
        entries = env["PYTHONPATH"].split(os.pathsep)
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, entries))
    if spec.name == "ort-web":
        named = filter(None, env.get("NODE_PATH", "").split(os.pathsep))
        nearby = [] if "NODE_PATH" in spec.env else nearby_node_modules()
        env["NODE_PATH"] = os.pathsep.join([*nearby, *map(os.path.abspath, named)])
    return env


def nearby_node_modules() -> list[str]:
    """Those with onnxruntime-web that node would find from the current directory."""
    folders = (each / "node_modules" for each in (Path.cwd(), *Path.cwd().parents))
    return [str(each) for each in folders if os.path.isdir(each / "onnxruntime-web")]


def worker_environment(spec: Spec, fill: int) -> dict[str, str]:
    """With a `fill` byte, glibc fills new memory, so that reading it unwritten shows."""
    heap = {"MALLOC_PERTURB_": str(fill), "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    return {**backend_environment(spec), **(heap if fill else {}), "PYTHONUNBUFFERED": "1"}
