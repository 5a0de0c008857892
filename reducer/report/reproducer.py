"""Writes what a reader needs to see the failure: the model, its data and `repro.py`."""

import os
import pprint
import re
import shutil
import sys
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.clutter import drop_private_notes
from reducer.graph.save import save_model, write_values
from reducer.graph.store import Value
from reducer.oracle import compare
from reducer.oracle.failure import Failure, names_of
from reducer.oracle.history import with_earlier_inputs
from reducer.oracle.repeats import Plan
from reducer.oracle.sides import Sides
from reducer.report import read_pb, spelling
from reducer.report.folder import TRANSFORMED
from reducer.report.privacy import Privacy
from reducer.report.repro_script import ANYTHING, TRANSFORM_ADAPTER
from reducer.workers import faults, transform_adapter
from reducer.workers.backend import Backend
from reducer.workers.environment import FILL_BYTES, TELEMETRY_OFF
from reducer.workers.process import MEMORY_OVERRUN
from reducer.workers.runner import Traits
from reducer.workers.spec import BINARY_VARIABLES, COMMAND, PATH_OPTIONS, WHERE_INSTALLED, Spec

DATA_SET, EARLIER_DATA_SET = "test_data_set_0", "test_data_set_1"
TRANSFORMS = "transforms"
_SURE_CHARACTERS = 200
_PLACEHOLDER = "CASE: dict[str, Any] = {}"


@dataclass(frozen=True)
class Reproducer:
    case: Case
    failure: Failure
    plan: Plan
    """How often `repro.py` tries, each time in a fresh process."""
    expected: Mapping[str, Value] = field(repr=False)
    """The reference's outputs; empty where there is no reference."""
    truth: str = ""
    """Where they come from, if not from the reference on the model that is run."""
    second: Case | None = None
    """Of two models: the one that is run, and fails to give the outputs of `case`."""

    @property
    def file(self) -> str:
        """That of the model that is run."""
        return TRANSFORMED if self.second else "model.onnx"


def write_reproducer(
    folder: Path, reproducer: Reproducer, sides: Sides, traits: Traits, privacy: Privacy
) -> None:
    case = reproducer.case
    save_model(case, folder / "model.onnx")
    if reproducer.second:
        save_model(reproducer.second, folder / TRANSFORMED)
    write_inputs(folder / DATA_SET, case)
    if sides.earlier:
        write_inputs(folder / EARLIER_DATA_SET, with_earlier_inputs(case, sides.earlier))
    if reproducer.expected:
        write_values(folder / DATA_SET, "output", case.model.graph.output, reproducer.expected)
    write_script(folder, reproducer, sides, traits, privacy)


def write_script(
    folder: Path, reproducer: Reproducer, sides: Sides, traits: Traits, privacy: Privacy
) -> None:
    """`repro.py`, and the files that it loads."""
    for module in (compare, faults, read_pb):
        assert module.__file__ is not None
        shutil.copyfile(module.__file__, folder / Path(module.__file__).name)
    if (spec := sides.backend.spec) and sides.backend.is_scriptable:
        shutil.copyfile(spec.adapter, folder / "adapter.py")
        for source, name in _transform_files(sides.backend):
            (folder / TRANSFORMS).mkdir(exist_ok=True)
            shutil.copyfile(source, folder / f"{name}.py")
    script = Path(__file__).with_name("repro_script.py").read_text(encoding="utf-8")
    # Names from the model enter the script only as Python literals.
    settings = pprint.pformat(
        _settings(reproducer, sides, traits, privacy), width=96, sort_dicts=False
    )
    script = script.replace(_PLACEHOLDER, _PLACEHOLDER.replace("{}", settings))
    (folder / "repro.py").write_text(script, encoding="utf-8")


def _transform_files(backend: Backend) -> list[tuple[Path, str]]:
    """Each file, with the name by which the script loads its copy. The transforms' come first."""
    specs = enumerate((tool.spec for tool in backend.transforms), 1)
    files = [(spec.adapter, f"{TRANSFORMS}/transform{at}") for at, spec in specs if spec]
    return [*files, (Path(transform_adapter.__file__), TRANSFORM_ADAPTER)] if files else []


def _prefixed(backend: Backend) -> list[tuple[str, Spec]]:
    """Each SPEC, with what the script's options for it begin with."""
    tools = [(f"transform{at}.", tool) for at, tool in enumerate(backend.transforms, 1)]
    return [(prefix, tool.spec) for prefix, tool in (*tools, ("", backend)) if tool.spec]


def shareable_pattern(reproducer: Reproducer, privacy: Privacy) -> str:
    """The fault's signature, with a wildcard for anything private that is left in it."""
    failure = reproducer.failure
    if failure.fault is None or failure.symptom in ("hang", "check"):
        return failure.pattern
    blanked = privacy.blank(failure.fault.message, ANYTHING)
    pattern, _ = faults.signature(blanked, *names_of(reproducer.case))
    as_signed = re.sub(f"['\"]{ANYTHING}['\"]|{ANYTHING}", "#", pattern)
    if ANYTHING not in pattern or as_signed == failure.pattern:
        return failure.pattern
    # A signature drops the quotes and brackets around a path, and cuts a long message short.
    words = re.sub(rf"\S*{ANYTHING}\S*", ANYTHING, pattern[:_SURE_CHARACTERS])
    return words + ANYTHING * (len(pattern) > _SURE_CHARACTERS)


def without_private_notes(case: Case, privacy: Privacy) -> Case:
    """A search that runs to its end drops all notes, but a stopped one keeps them."""
    model = case.copy_model()
    drop_private_notes(model, lambda text: privacy.scrub(text) != text)
    return case if model == case.model else case.with_model(model)


def local_options(spec: Spec) -> dict[str, str]:
    """The options that name a place on its machine. The script leaves them to its reader."""
    privacy = Privacy(())

    def is_local(key: str, value: str) -> bool:
        if (
            spec.name == COMMAND
            or key in PATH_OPTIONS
            or any(each in value for each in spec.secrets.values())
        ):
            return True
        is_file = os.path.isabs(value) and (bool(spec.via) or os.path.exists(value))
        return is_file or (("/" in value or os.sep in value) and privacy.scrub(value) != value)

    return {key: value for key, value in spec.options.items() if is_local(key, value)}


def script_arguments(backend: Backend) -> list[str]:
    """What `repro.py` has to be told in order to run as the search did."""
    words, runtime = [], backend.spec
    for prefix, spec in _prefixed(backend):
        options = local_options(spec)
        if runtime and spec.python != runtime.python and not runtime.via:
            options["python"] = spec.python or sys.executable
        words += [f"{prefix}{key}={value}" for key, value in options.items()]
    return words


def reader_must_supply(sides: Sides, traits: Traits) -> str:
    """What the folder lacks for `repro.py` to run, in a sentence; empty if nothing."""
    backend = sides.backend
    data = f"model.onnx, with the inputs in {DATA_SET}"
    if traits.asks:
        return f"The failure was judged by hand, on the reporter's own device. Run {data} there."
    if traits.judges:
        return f"The failure was judged by the reporter's own check command. Run it on {data}."
    if backend.spec is None:
        return (
            f"The backend was a Python function, {backend.label}. Put an adapter.py beside "
            "repro.py that defines compile(model_path, options) and run(compiled, feeds) for it."
        )
    if function := next((tool for tool in backend.transforms if not tool.spec), None):
        return (
            f"The transform was a Python function, {function.label}, which the result cannot "
            f"hold. Apply it to {data}. Given as a file, it would be run by repro.py."
        )
    options, variables = _left_out(backend)
    needs = [f"give repro.py {key}=..." for key in options]
    needs += [f"set the variable {name}" for name in variables]
    return f"The result leaves out some values, so {' and '.join(needs)}." if needs else ""


def _left_out(backend: Backend) -> tuple[list[str], list[str]]:
    """The options and variables without which a run that passes proves nothing."""
    options, variables = [], []
    for prefix, spec in _prefixed(backend):
        # Our adapters find their program without `bin=`, or else say how to name it.
        optional = (*WHERE_INSTALLED, "cwd") if spec.built_in else ()
        options += [prefix + key for key in local_options(spec) if key not in optional]
        found_alone = (*spec.share_env, BINARY_VARIABLES.get(spec.name))
        variables += [name for name in spec.env if name not in found_alone]
    return options, list(dict.fromkeys(variables))


def write_inputs(folder: Path, case: Case) -> None:
    write_values(folder, "input", walk.fed_inputs(case.model.graph), case.feeds())


def _transform_settings(backend: Backend, traits: Traits, privacy: Privacy) -> list[dict[str, Any]]:
    if not backend.is_scriptable:
        return []
    each = zip(_prefixed(backend), _transform_files(backend), traits.transforms, strict=False)
    return [
        {
            "name": privacy.scrub(spec.name),
            "file": file,
            "prefix": prefix,
            "version": privacy.scrub(own.version),
            "install": privacy.scrub(own.install),
            "known_options": own.options and [prefix + key for key in (*own.options, "python")],
        }
        for (prefix, spec), (_, file), own in each
    ]


def _settings(
    reproducer: Reproducer, sides: Sides, traits: Traits, privacy: Privacy
) -> dict[str, Any]:
    case, failure, backend = reproducer.case, reproducer.failure, sides.backend
    spec = backend.spec
    tolerances, fault = failure.tolerances(sides.tolerances.for_outputs(case)), failure.fault
    operators, tensors = names_of(case) if fault else ({}, set())
    limits = {
        "compile": sides.limits.compile(case),
        "run": sides.limits.run(case, compiles=traits.compiles_in_run or traits.slow_first_run),
        "transform": sides.limits.run(case, compiles=True),
    }
    names = spelling.sides(backend.alone.label, sides.reference.label if sides.reference else None)
    names[1] = "the original" if backend.transforms and names[1] == "the reference" else names[1]
    options = {
        prefix + key: value
        for prefix, each in _prefixed(backend)
        for key, value in each.options.items()
        if key not in local_options(each)
    }
    options_left_out, env_left_out = _left_out(backend)
    shared = {name: each.env[name] for each in backend.specs for name in each.share_env}
    over_limit = fault and fault.message.startswith(MEMORY_OVERRUN)
    return {
        "backend": privacy.scrub(names[0]),
        "reference": privacy.scrub(reproducer.truth or names[1]),
        "model": reproducer.file,
        "version": privacy.scrub(traits.version),
        "options": options,
        "transforms": _transform_settings(backend, traits, privacy),
        "options_left_out": options_left_out,
        "not_options": ["python", "via", *["version"] * bool(spec and spec.built_in)],
        "known_options": traits.options,
        "env": shared | TELEMETRY_OFF,
        "env_left_out": env_left_out,
        "not_measured": ["a limit on memory"] if over_limit else [],
        "path_variables": [v for k, v in BINARY_VARIABLES.items() if spec and k == spec.name],
        "install": privacy.scrub(traits.install),
        "missing": "" if backend.is_scriptable else reader_must_supply(sides, traits),
        "judged": {name: astuple(tolerances[name]) for name in failure.outputs},
        "fallback": failure.fallback
        and [len(failure.fallback.nodes), failure.fallback.device_unused],
        "earlier_run": sides.earlier is not None,
        "fault": fault
        and {
            "kind": fault.kind,
            "tool": privacy.scrub(fault.tool),
            "signal": fault.signal,
            "pattern": shareable_pattern(reproducer, privacy),
            "blamed": list(failure.blamed),
        },
        "operators": operators,
        "tensors": sorted(tensors),
        "limits": {stage: round(seconds, 1) or seconds for stage, seconds in limits.items()},
        "trials": reproducer.plan.trials,
        "runs": 1 if traits.compiles_in_run else reproducer.plan.runs,
        "heap_fills": [*FILL_BYTES, 0] if failure.flaky else [0],
    }
