"""The `onnx-reduce` command: picks the job, and turns however it ends into an exit code."""

import atexit
import contextlib
import errno
import gc
import importlib
import os
import sys
import tempfile
import traceback
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from reducer.cli import arguments
from reducer.cli.arguments import PROGRAM
from reducer.cli.exit_codes import BAD_INPUT, OWN_FAULT, SIGNALLED
from reducer.cli.invocation import Invocation
from reducer.cli.signals import ignore_signals, signal_of, stopping_on_signals
from reducer.cli.terminal import Line, Styled, shell_line, standard_screens
from reducer.commands.head_start import head_start
from reducer.errors import FarSideError, InputError
from reducer.report.spelling import counted

FRAMES_SHOWN = 6
BLAS_THREADS = "OPENBLAS_NUM_THREADS"


def program() -> int:
    """The entry point of a process that is ours alone, and so can be tuned for a quick start."""
    gc.set_threshold(200_000)  # imports and graphs make many objects, and few cycles
    code = None

    @atexit.register  # as the first, so that it runs after every other
    def skip_taking_the_modules_apart() -> None:
        if code is not None:  # else Python has an exception's exit code to give
            os._exit(code)

    code = main()
    return code


def main(argv: Sequence[str] | None = None) -> int:
    call = Invocation(list(sys.argv[1:] if argv is None else argv), *standard_screens())
    with stopping_on_signals():
        try:
            return run_command(call)
        except InputError as error:
            return _end(call, BAD_INPUT, "error", str(error))
        except KeyboardInterrupt as stop:
            ignore_signals()
            return _end(call, SIGNALLED + signal_of(stop), "stopped", "Stopped.")
        except Exception as error:
            if remedy := _refusal_by_system(error):
                return _end(call, BAD_INPUT, "error", remedy, goes_on=True)
            frames = "".join(traceback.format_exception(error, limit=-FRAMES_SHOWN, chain=False))
            message = f"This is a fault of our own; please report it.\n{frames}"
            return _end(call, OWN_FAULT, "error", message)


def run_command(call: Invocation) -> int:
    options = arguments.parse(call.argv)
    call.json = options.job in ("reduce", "check", "repair", "bisect") and options.json
    if options.job == "backends":
        return int(_module_of(options.job).run(call, options))
    settings = arguments.settings_from(options)
    with contextlib.ExitStack() as stack:
        if options.job != "triage":
            if to_reduce := options.job in ("reduce", "bisect"):
                call.folder, call.confirmed = settings.folder, settings.resume
            elif settings.repairs:
                call.folder, call.unsaved = settings.folder, "No model has been written."
            settings = stack.enter_context(head_start(settings, to_reduce=to_reduce))
        return int(_module_of(options.job).run(call, options, settings))


def _module_of(job: str) -> ModuleType:
    """Imported only now, as it brings in numpy, onnx and much of our code."""
    if BLAS_THREADS not in os.environ:  # they would spin on the cores that the backends need
        os.environ[BLAS_THREADS] = "1"
        try:
            importlib.import_module("numpy")
        finally:
            del os.environ[BLAS_THREADS]  # it is not for the user's programs
    return importlib.import_module(f"reducer.cli.{job}")


def _refusal_by_system(error: Exception) -> str | None:
    """What to say of an error that is the machine's and not ours."""
    if isinstance(error, FarSideError):
        return str(error)
    if not isinstance(error, OSError) or not error.errno:
        return None
    where = f"{error.filename}: " if error.filename else ""
    if error.errno == errno.EFBIG:
        return (
            f"{where}{error.strerror}. Raise the limit on a file's size (ulimit -f), or put the "
            "result folder (-o) and TMPDIR on a file system that has none."
        )
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return (
            f"{where}{error.strerror}. Make room for the result folder (-o) and for temporary "
            f"files (TMPDIR, now {tempfile.tempdir or 'unusable'})."
        )
    if where or error.errno in (errno.EIO, errno.EROFS, errno.EMFILE, errno.ENOMEM):
        return f"{where}{error.strerror}."
    return None


def _end(call: Invocation, code: int, event: str, message: str, *, goes_on: bool = False) -> int:
    first, *rest = message.splitlines() or [""]
    lines: list[Line] = [Styled(first if event == "stopped" else f"{PROGRAM}: {first}", "bold")]
    lines += rest
    ending: dict[str, Any] = {"event": event, "exit_code": code, "message": message}
    if call.folder and (goes_on or code != BAD_INPUT):
        saved = call.saved_cases()
        argv = arguments.without_secrets(call.argv)
        command = shell_line([PROGRAM, *(arguments.resuming(argv) if call.begun else argv)])
        lines += [
            f"The best case so far ({counted(nodes, 'node')}) is in {folder}"
            for folder, nodes in saved.items()
        ] or [call.unsaved]
        lines += ["To go on" + ", with each <NAME> filled in" * (argv != call.argv) + ":"]
        lines += [f"  {command}"]
        ending |= {"folder": str(call.folder) if saved else None, "resume": command}
    call.err.say(*lines)
    if call.json:
        call.out.emit(ending)
    return code
