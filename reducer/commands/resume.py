"""What a stopped run needs to go on: what it was about, every finished check, and its state."""

import base64
import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import asdict, fields
from pathlib import Path

import msgspec
from onnx import ModelProto, TensorProto

from reducer.commands.session import Session
from reducer.commands.user_code import code_of, identity_of
from reducer.errors import InputError
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.store import is_stored, map_tensors, tensors_in
from reducer.oracle.budget import Budget
from reducer.oracle.cache import Cache
from reducer.oracle.failure import Observation
from reducer.report.folder import write_atomically
from reducer.run_cache import run_cache
from reducer.search.state import State

FORMAT = 1
PASSES_VERSION = 3
"""Rises when a pass lists other edits, or in another order. A state without it has version 1."""

CODE = "the check script or the backend's code, which has changed since"
"""In a fingerprint, if there is any. A state that was saved without it cannot say."""

Fingerprint = dict[str, str]


def fingerprint(session: Session) -> Fingerprint:
    """A hash of each thing that verdicts depend on, under the name that an error gives it."""
    settings, sides, traits = session.settings, session.sides, session.checker.workers.traits
    case = session.first_example.case
    assert sides.reference is not None
    parts: dict[str, object] = {
        "the model": Case(session.source.model, {}, case.store).digest,
        "the inputs": Case(ModelProto(), case.inputs, case.store).digest,
        "the backend": identity_of(sides.backend, traits),
        "the reference": identity_of(sides.reference, traits),
        "--rtol or --atol": (settings.rtol, settings.atol),
        "--only-output": sorted(settings.only_outputs),
        "--reduce-rounding": settings.reduce_rounding,
        "--timeout": settings.timeout,
        "--repeat": settings.repeat,
        "--keep": sorted(settings.keep),
        "--passes or --skip": (sorted(settings.passes), sorted(settings.skip)),
    }
    if code := [*code_of(sides.backend), *code_of(sides.reference)]:
        parts[CODE] = code
    return {
        name: hashlib.sha256(repr(part).encode()).hexdigest()[:16] for name, part in parts.items()
    }


def require_same(saved: object, now: Fingerprint, folder: Path) -> None:
    saved = {CODE: now.get(CODE)} | (saved if isinstance(saved, dict) else {})
    differing = [name for name in now if saved.get(name) != now[name]]
    if differing:
        raise InputError(
            f"Cannot resume from {folder}: what is saved there differs in {', '.join(differing)}. "
            "Repeat the earlier command, or start again with --overwrite or another -o."
        )


class Journal:
    """Appends each check as a line, and replaces the state whole, so any stop leaves both sound."""

    def __init__(self, private: Path) -> None:
        self._root = private / "resume"
        self._header, self._state = self._root / "run.json", self._root / "state.json"
        self._checks, self._tensors = self._root / "checks.jsonl", self._root / "tensors"

    @property
    def exists(self) -> bool:
        return self._header.exists()

    @property
    def has_progress(self) -> bool:
        return self._state.exists()

    def begin(self, identity: Fingerprint, cache: Cache, budget: Budget, *, resume: bool) -> None:
        """From here on, all that the cache learns is saved."""
        if resume and self.exists:
            with self._reading():
                header = json.loads(self._header.read_bytes())
                if header["format"] != FORMAT:
                    raise InputError(
                        f"{self._root} is in format {header['format']}, which this release cannot "
                        "read. Upgrade onnx-reduce, or start again with --overwrite."
                    )
                require_same(header["fingerprint"], identity, self._root.parent.parent)
            self._replay(cache, budget)
        else:
            self.discard()
            self._tensors.mkdir(parents=True)
            header = {"format": FORMAT, "fingerprint": identity}
            write_atomically(self._header, json.dumps(header).encode())

        def append(key: str, observation: Observation | None) -> None:
            line = [key, budget.checks, budget.nodes_checked, observation]
            with open(self._checks, "ab", buffering=1 << 12) as file:
                file.write(json.dumps(line, default=vars).encode() + b"\n")

        cache.on_change = append

    def save(self, state: State, original: Case) -> None:
        """The original's weights are not copied: a resumed run has read them again."""
        case = state.case
        needed = _stored_files(case) - _stored_files(original)
        for path in needed:
            if not (self._tensors / path.name).exists():
                partial = shutil.copyfile(path, self._tensors / "partial")
                os.replace(partial, self._tensors / path.name)
        saved = {each.name: getattr(state, each.name) for each in fields(state)}
        del saved["signature"]  # format 1 calls it "target"
        saved |= {
            "original": original.digest,
            "passes_version": PASSES_VERSION,
            "case": {
                "model": _encode(case.model),
                "inputs": {name: map_tensors(_encode, each) for name, each in case.inputs.items()},
            },
            "target": asdict(state.signature),
            "pinned": sorted(state.pinned),
            "spent": sorted(state.spent),
            "steps": [asdict(step) for step in state.steps],
        }
        write_atomically(self._state, json.dumps(saved).encode())
        for path in self._tensors.iterdir():
            if case.store.folder / path.name not in needed:
                path.unlink()

    def load(self, original: Case) -> State | None:
        if not self.has_progress:
            return None
        with self._reading():
            saved = json.loads(self._state.read_bytes())
            require_same(
                {"the inputs": saved["original"]},
                {"the inputs": original.digest},
                self._root.parent.parent,
            )
            for path in self._tensors.iterdir():
                shutil.copyfile(path, original.store.folder / path.name)
            model = ModelProto.FromString(base64.b64decode(saved["case"]["model"]))
            encoded = saved["case"]["inputs"]
            inputs = {name: map_tensors(_decode, encoded[name], tuple) for name in encoded}
            saved["signature"] = saved["target"]
            types = {each.name: each.type for each in fields(State) if each.name != "case"}
            rest = {name: msgspec.convert(saved[name], kind) for name, kind in types.items()}
            state = State(Case(model, inputs, original.store), **rest)
        # Other passes' sweeps begin again. What they had tried is still among the saved verdicts.
        return state if saved.get("passes_version") == PASSES_VERSION else state.restarted()

    def discard(self) -> None:
        self._header.unlink(missing_ok=True)  # first, so that half a journal is never resumed
        shutil.rmtree(self._root, ignore_errors=True)

    def _replay(self, cache: Cache, budget: Budget) -> None:
        """A torn last line is cut off, so that the next one starts cleanly."""
        sound = 0
        with self._checks.open("a+b") as file:
            file.seek(0)
            for line in file:
                try:
                    key, checks, nodes, observation = json.loads(
                        line if line[-1:] == b"\n" else b""
                    )
                    if observation is None:
                        cache.observations.pop(key, None)
                    else:
                        cache.observations[key] = msgspec.convert(observation, Observation)
                except (ValueError, KeyError, TypeError):
                    break
                budget.checks, budget.nodes_checked = checks, nodes
                sound += len(line)
            file.truncate(sound)
        budget.resumed_checks = budget.checks

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self._root} is damaged ({error}). Start again with --overwrite, or reduce the "
                "result folder itself, which holds the best case so far."
            ) from None


@run_cache(2)
def _stored_files(case: Case) -> frozenset[Path]:
    fed = (tensor for handle in case.inputs.values() for tensor in tensors_in(handle))
    held = walk.all_tensors(case.model) if case.stored_bytes else ()
    return frozenset(map(case.store.path, filter(is_stored, (*held, *fed))))


def _encode(proto: ModelProto | TensorProto) -> str:
    return base64.b64encode(proto.SerializeToString()).decode()


def _decode(text: str) -> TensorProto:
    return TensorProto.FromString(base64.b64decode(text))
