"""`onnx-reduce check`, wired to a display."""

import argparse
from dataclasses import asdict

from reducer.cli import tables
from reducer.cli.display import display
from reducer.cli.invocation import Invocation
from reducer.commands.check import compare_backends
from reducer.commands.settings import Settings


def run(call: Invocation, options: argparse.Namespace, settings: Settings) -> int:
    with display(call, options) as listener:
        comparison = compare_backends(settings, listener)
    if options.json:
        call.out.emit({"event": "result", "agrees": comparison.agrees, **asdict(comparison)})
    else:
        call.out.say(*tables.comparison(comparison))
    return 0 if comparison.agrees else 1
