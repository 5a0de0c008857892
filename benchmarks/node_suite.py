"""Gives each model of ONNX's node test suite that ONNX Runtime runs to `check`.

The workers stay warm from one model to the next. It fails if any check ends in a traceback.
"""

import contextlib
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests

from benchmarks.markdown import print_header, print_machine, print_row, seconds
from benchmarks.selection import case_parser, picked
from benchmarks.subject import PLAIN_ORT
from reducer.adapters import ort
from reducer.api import run_check
from reducer.commands.settings import Settings
from reducer.errors import InputError
from reducer.graph.walk import fed_inputs
from reducer.workers.process import Host
from reducer.workers.scratch import Scratch
from reducer.workers.workers import Workers


def node_tests() -> dict[str, TestCase]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the suite overflows and divides by zero on purpose
        return {test.name: test for test in load_model_tests(kind="node")}


def feeds_of(test: TestCase) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return numpy_helper.to_array(value)
        if isinstance(value, list):
            return list(map(plain, value))
        return None if value is None else np.asarray(value)

    assert test.model is not None and test.data_sets is not None
    names = [info.name for info in fed_inputs(test.model.graph)]
    return dict(zip(names, map(plain, test.data_sets[0][0]), strict=True))


def runs_on_onnxruntime(test: TestCase) -> bool:
    assert test.model is not None
    feeds = feeds_of(test)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(test.model, path := Path(folder, "model.onnx"))
        try:
            ort.run(ort.compile(str(path), {"opt": "none"}), feeds)
        except Exception:
            return False
    return True


def outcome(test: TestCase, backend: str, reference: str, workers: Workers) -> tuple[str, str]:
    """A word for how the check ended, and the details."""
    assert test.model is not None
    settings = Settings(
        model=test.model,
        inputs=[feeds_of(test)],
        backend=backend,
        reference=reference,
        repeat=1,
        workers=workers,
    )
    try:
        found = run_check(settings, lambda event: None)
    except InputError as refusal:
        return "refused", str(refusal)
    except Exception:
        return "traceback", traceback.format_exc()
    return found.kind or found.status, found.failure or ""


def main() -> int:
    parser = case_parser(__doc__)
    parser.add_argument("--backend", default="ort")
    parser.add_argument("--reference", default=PLAIN_ORT, help="such as onnx-reference")
    options, tests, started = parser.parse_args(), node_tests(), time.monotonic()
    names = picked(tests, options.cases)
    runnable = [name for name in names if runs_on_onnxruntime(tests[name])]
    print_machine()
    print_header("test", "outcome", "details")
    counts: Counter[str] = Counter()
    with contextlib.closing(Scratch()) as scratch:
        workers = Workers(Host(scratch, None))
        for name in runnable:
            word, details = outcome(tests[name], options.backend, options.reference, workers)
            counts[word] += 1
            if word != "agrees":
                print_row(name, word, details)
    print(
        f"\nONNX Runtime runs {len(runnable):,} of {len(names):,} models. {options.backend} "
        f"against {options.reference}, in {seconds(time.monotonic() - started)}: "
        f"{', '.join(f'{word} {count:,}' for word, count in counts.most_common())}."
    )
    return int("traceback" in counts)


if __name__ == "__main__":
    raise SystemExit(main())
