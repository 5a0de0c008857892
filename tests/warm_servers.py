"""Fork servers that last for the whole session, since most of a test's time goes into imports.

They serve the reductions that a test makes in its own process. The tests' adapter files are forked
too, which a user's never is. Fresh trials still get new interpreters, as does all in tests/workers
that makes its own `Host`, and a command that is run as a process has its own servers.
"""

import contextlib
import os
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

from reducer.workers.fork_server import ForkServer
from reducer.workers.scratch import Scratch

SIMULATED = Path(__file__).with_name("simulated_backend.py")


def lasting_environment():
    return {name: text for name, text in os.environ.items() if name != "PYTEST_CURRENT_TEST"}


@pytest.fixture(scope="session", autouse=True)
def warm_servers():
    usual = lasting_environment()

    class Borrowing(ForkServer):
        def prepare(self, spec, fill=0):
            if spec.python or spec.env or spec.via or lasting_environment() != usual:
                return super().prepare(spec, fill)
            if not spec.built_in:  # any server that has imported onnx and ONNX Runtime will do
                spec = replace(spec, name="ort", adapter=SIMULATED)
            # The test's name is in the environment, and each environment has its own server.
            return shared.prepare(replace(spec, env={"PYTEST_CURRENT_TEST": "any"}), fill)

    with (
        contextlib.closing(Scratch()) as scratch,
        contextlib.closing(ForkServer(scratch)) as shared,
        mock.patch("reducer.commands.head_start.ForkServer", Borrowing),
    ):
        yield
