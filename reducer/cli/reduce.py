"""`onnx-reduce MODEL`, wired to a display or a prompt."""

import argparse
import contextlib
from dataclasses import replace
from functools import partial

from reducer.cli import summary
from reducer.cli.display import display, following
from reducer.cli.invocation import Invocation
from reducer.cli.manual import Interview
from reducer.cli.script_command import script_command
from reducer.cli.step import take_steps
from reducer.commands.reduce import reduce_model
from reducer.commands.search_loop import Steer
from reducer.commands.settings import Settings


def run(call: Invocation, options: argparse.Namespace, settings: Settings) -> int:
    if {"--resume", "--overwrite"}.intersection(settings.check_command[-1:]):
        stray = settings.check_command[-1]
        call.err.say(f"warning: {stray} goes to the check command. If it is ours, put it first.")
    with contextlib.ExitStack() as stack:
        steer: Steer | None = partial(take_steps, out=call.out) if options.step else None
        if options.manual:
            interview = Interview(settings.folder, call.out)
            stack.callback(interview.close)
            settings, steer = replace(settings, ask=interview.ask), interview.steer
        listen = following(call, stack.enter_context(display(call, options)))
        results = reduce_model(settings, listen, steer, each=options.all)
    for number, result in enumerate(results):
        if options.json:
            call.out.emit({"event": "result", "folder": str(result.folder), **result.record})
        else:
            command = script_command(settings.backend, result, settings.transforms)
            call.out.say(*[""] * bool(number), *summary.describe(result, command))
    return 0 if any(result.status == "reduced" for result in results) else 1
