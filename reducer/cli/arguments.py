"""The command line, parsed into settings. It imports nothing heavy, so that --help is quick."""

import argparse
import contextlib
import itertools
import os
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

from reducer.commands.settings import PRECISIONS, Settings
from reducer.errors import InputError
from reducer.files.notation import parse_range, parse_shape
from reducer.report.spelling import printable
from reducer.version import __version__
from reducer.workers.spec import parse_spec
from reducer.workers.transform_spec import parse_transform

PROGRAM = "onnx-reduce"

_MODEL_HELP = "an ONNX file, or a folder or zip that holds one"
_USAGE = """\
%(prog)s MODEL [options]           reduce it to a reproducer
       %(prog)s MODEL AFTER [options]     find where two models differ
       %(prog)s check MODEL [options]     only compare, and write nothing
       %(prog)s repair MODEL [options]    hand back the whole model, working
       %(prog)s bisect MODEL [options]    find the releases that broke and fixed it
       %(prog)s triage FOLDER [options]   reduce and group many models
       %(prog)s backends                  list the backends"""
_REDUCE_EPILOG = """\
examples:
  onnx-reduce bad.onnx                  ONNX Runtime, optimized against not
  onnx-reduce bad.onnx --backend glow --inputs inputs.npz
  onnx-reduce good.onnx --transform onnxslim
  onnx-reduce bad.onnx --check python check.py {model} {inputs}

exit codes:
  0 a reproducer was written    1 nothing to reduce    2 bad usage or input
  70 a fault of our own         130 Ctrl-C             143 SIGTERM"""
_CHECK_EPILOG = """\
exit codes:
  0 they agree    1 they do not    2 bad usage or input    70 a fault of our own"""
_REPAIR_EPILOG = """\
examples:
  onnx-reduce repair model.onnx --to fp16 --inputs a.npz --inputs b.npz
  onnx-reduce repair model.onnx --backend openvino

exit codes:
  0 a working model was written    1 no repair was found    2 bad usage or input
  70 a fault of our own            130 Ctrl-C               143 SIGTERM"""
_BISECT_EPILOG = """\
examples:
  onnx-reduce bisect bad.onnx --inputs inputs.npz      from the installed release
  onnx-reduce bisect bad.onnx --backend ort:version=1.17.1
  onnx-reduce bisect bad-reduced                       add to an earlier result

exit codes:
  0 the releases were searched    1 nothing fails    2 bad usage, input or index
  70 a fault of our own           130 Ctrl-C         143 SIGTERM"""
_TRIAGE_EPILOG = """\
A second run with the same -o does only what is new, changed or unfinished.

exit codes:
  0 a bug was found    1 none was    2 bad usage or input
  70 none was, but a job failed      130 Ctrl-C    143 SIGTERM"""


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, usage: str, description: str, epilog: str = "") -> None:
        super().__init__(
            f"{PROGRAM} {command}".strip(),
            usage,
            description,
            epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{printable(message)}. See `{self.prog} --help`.")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """`job` says which of the commands it is."""
    others = {
        "check": parse_check,
        "repair": parse_repair,
        "bisect": parse_bisect,
        "triage": parse_triage,
        "backends": parse_backends,
    }
    job = argv[0] if argv and argv[0] in others else "reduce"
    options = others[job](argv[1:]) if job in others else parse_reduce(argv)
    options.job = job
    return options


def parse_reduce(argv: Sequence[str]) -> argparse.Namespace:
    about = "Reduce an ONNX model that fails on a compiler or runtime to the few nodes\n"
    parser = Parser("", _USAGE, about + "that show why.", _REDUCE_EPILOG)
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    _add_comparison(parser)
    _add_reduction(parser)
    _add_display(parser)
    options = _parse_with_command(parser, argv)
    for mode in ("step", "manual"):
        for other in ("manual", "all", "json"):
            if mode != other and getattr(options, mode) and getattr(options, other):
                parser.error(f"--{mode} cannot be combined with --{other}")
    return options


def parse_check(argv: Sequence[str]) -> argparse.Namespace:
    about = "Compare a backend with the reference on a model, and write nothing."
    parser = Parser("check", "%(prog)s MODEL [AFTER] [options]", about, _CHECK_EPILOG)
    parser.add_argument("--layers", action="store_true", help="list each tensor's error")
    _add_comparison(parser)
    _add_display(parser)
    return _parse_with_command(parser, argv)


def parse_repair(argv: Sequence[str]) -> argparse.Namespace:
    about = "Write the whole model, changed as little as makes it work in a lower precision\n"
    usage = "%(prog)s MODEL (--to TYPE | --backend SPEC) [options]"
    parser = Parser("repair", usage, about + "or on a backend that gets it wrong.", _REPAIR_EPILOG)
    parser.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    parser.set_defaults(repairs=True)
    add = _add_sides(parser, transforms=False).add_argument
    add(
        "--to", metavar="TYPE", help=f"convert it: {', '.join(PRECISIONS)}; --backend then confirms"
    )
    _add_inputs(parser, expected=False)
    _add_failure_rules(parser, rounding=False)

    add = parser.add_argument_group("the result").add_argument
    add("-o", "--output", metavar="DIR", help="the result folder (default <model>-repaired)")
    add("--overwrite", action="store_true", help="replace an earlier result")
    add("--resume", action="store_true", help="go on with a run that was stopped")

    add = parser.add_argument_group("the search").add_argument
    add("--keep", action="append", metavar="NODE", help="with --to, keep a node or glob in float32")
    add("--fix-sizes", action="store_true", help="let a workaround fix the inputs' open sizes")
    add("--max-checks", type=int, metavar="N", help="stop after N checks, with the best so far")
    add("--time-limit", type=float, metavar="SECONDS", help="likewise, after this long")
    add("-j", "--jobs", type=int, metavar="N", help="checks at a time (default: by the machine)")
    _add_display(parser)
    return parser.parse_args(argv)


def parse_bisect(argv: Sequence[str]) -> argparse.Namespace:
    about = "Reduce a failing model, and search the published releases of the backend or\n"
    about += "transform for the last that worked, the first that fails and the first with a fix."
    parser = Parser("bisect", "%(prog)s MODEL|RESULT [options]", about, _BISECT_EPILOG)
    parser.add_argument("model", metavar="MODEL", help=f"{_MODEL_HELP}, such as a result")
    _add_sides(parser)
    _add_inputs(parser, expected=False)
    _add_only_output(_add_failure_rules(parser))
    _add_reduction(parser, modes=False)
    _add_display(parser)
    return parser.parse_args(argv)


def parse_backends(argv: Sequence[str]) -> argparse.Namespace:
    parser = Parser("backends", "%(prog)s [--json]", "List the built-in backends.")
    parser.add_argument("--json", action="store_true", help="print an object per line")
    return parser.parse_args(argv)


def parse_triage(argv: Sequence[str]) -> argparse.Namespace:
    about = "Check and reduce every model under a folder, and write one bundle and one zip\n"
    usage = "%(prog)s FOLDER [--backend SPEC] [-o OUT] [options]"
    parser = Parser("triage", usage, about + "for each distinct bug.", _TRIAGE_EPILOG)
    parser.add_argument("model", metavar="FOLDER", help="models, with inputs beside them or none")
    parser.set_defaults(shapes=None, ranges=None)
    _add_sides(parser)
    add = _add_failure_rules(parser).add_argument
    add("--seed", type=int, metavar="N", help="for generated inputs (default 0)")

    add = parser.add_argument_group("the result").add_argument
    add("-o", "--output", metavar="OUT", help="the output folder (default FOLDER-triage)")
    add("--anonymize", action="store_true", help="in the bundles, rename everything")
    _add_search_bounds(parser, "the search, for each model")

    add = parser.add_argument_group("where the work is done").add_argument
    add("-j", "--jobs", type=int, metavar="N", help="models at a time (default: by the machine)")
    add("--scheduler", metavar="ADDRESS", help="on this Dask cluster, such as tcp://HOST:8786")

    add = parser.add_argument_group("what is shown").add_argument
    add("--quiet", action="store_true", help="no progress: only warnings and the table")
    add("--json", action="store_true", help="print the table as triage.json has it")
    options = parser.parse_args(argv)
    options.output = options.output or f"{Path(options.model).resolve().name}-triage"
    return options


def settings_from(options: argparse.Namespace) -> Settings:
    given: dict[str, Any] = {
        each.name: getattr(options, each.name, None) for each in fields(Settings)
    }
    given["shapes"] = dict(map(parse_shape, options.shapes or ()))
    given["ranges"] = dict(map(parse_range, options.ranges or ()))
    chosen = {name: value for name, value in given.items() if value not in (None, [])}
    return Settings(**chosen)


def resuming(argv: Sequence[str]) -> list[str]:
    """The arguments that go on with a stopped run."""
    end = _end_of_our_flags(argv)
    ours = [word for word in argv[:end] if word not in ("--overwrite", "--resume")]
    return [*ours, "--resume", *argv[end:]]


def without_secrets(argv: Sequence[str]) -> list[str]:
    """With `<NAME>` for the value of each `env.NAME=`, since what we print ends up in logs."""
    words = list(argv)
    for at, (before, word) in enumerate(itertools.pairwise(["", *argv])):
        flag, _, attached = word.partition("=")
        if named := {before, flag} & {"--backend", "--reference", "--transform"}:
            parse_one = parse_transform if "--transform" in named else parse_spec
            with contextlib.suppress(InputError):
                for name, value in parse_one(
                    attached if flag[:2] == "--" else word
                ).secrets.items():
                    words[at] = words[at].replace(f"env.{name}={value}", f"env.{name}=<{name}>")
    return words


def _add_sides(parser: Parser, *, transforms: bool = True) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("what to compare (a SPEC is name:key=value,...)")
    add = group.add_argument
    add("--backend", metavar="SPEC", help="the backend under test, or adapter.py (default ort)")
    add("--reference", metavar="SPEC", help="what gives the right values (default ort:opt=none)")
    if transforms:
        add(
            "--transform",
            dest="transforms",
            action="append",
            metavar="SPEC",
            help="a tool that rewrites the model first, such as onnxslim, your own file.py, or "
            "'COMMAND {model} {output}'; repeatable. The backend is then ort:opt=none by default",
        )
    return group


def _add_failure_rules(parser: Parser, *, rounding: bool = True) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("what counts as a failure")
    add = group.add_argument
    add("--rtol", type=float, metavar="X", help="relative tolerance, as in numpy")
    add("--atol", type=float, metavar="X", help="absolute tolerance, as in numpy")
    if rounding:
        add("--reduce-rounding", action="store_true", help="count amplified rounding as a failure")
    add("--timeout", type=float, metavar="SECONDS", help="a longer compile or run is a hang")
    add("--repeat", type=int, metavar="N", help="tries for a failure that comes and goes")
    add("--memory-limit", type=int, metavar="MB", help="a backend that uses more has crashed")
    return group


def _add_search_bounds(parser: Parser, title: str) -> argparse._ArgumentGroup:
    group = parser.add_argument_group(title)
    add = group.add_argument
    listed: dict[str, Any] = {"action": "extend", "type": _comma_list, "metavar": "A,B"}
    add("--passes", **listed, help="use only these passes (an unknown name lists them)")
    add("--skip", **listed, help="leave these passes out")
    add("--max-checks", type=int, metavar="N", help="stop after N checks, with the best so far")
    add("--time-limit", type=float, metavar="SECONDS", help="likewise, after this long")
    return group


def _add_comparison(parser: Parser) -> None:
    parser.add_argument("model", nargs="?", metavar="MODEL", help=_MODEL_HELP)
    parser.add_argument(
        "after", nargs="?", metavar="AFTER", help="a rewritten copy: find where the two differ"
    )
    add = _add_sides(parser).add_argument
    add(
        "--check",
        dest="check_command",
        nargs=argparse.REMAINDER,
        help="the rest of the line is a command that exits non-zero while the bug is there; "
        "{model} and {inputs} in it become the candidate's files",
    )
    several: dict[str, Any] = {"action": "append", "nargs": "+"}
    add("--fail-code", **several, metavar="N", help="only these exit codes mean the bug")
    add("--fail-regex", **several, metavar="RE", help="only output that matches means the bug")

    _add_inputs(parser)
    _add_only_output(_add_failure_rules(parser))


def _add_only_output(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--only-output",
        dest="only_outputs",
        action="append",
        metavar="NAME",
        help="judge only this output; repeatable",
    )


def _add_inputs(parser: Parser, *, expected: bool = True) -> None:
    add = parser.add_argument_group("inputs (generated where not given)").add_argument
    add("--inputs", action="append", metavar="FILE", help=".npz, name=x.npy, .pb...; repeatable")
    if expected:
        add("--expected", metavar="FILE", help="your outputs, and any inner activations")
    add(
        "--shape",
        dest="shapes",
        action="append",
        metavar="NAME:[1,16]",
        help="an input's shape; repeatable",
    )
    add(
        "--range",
        dest="ranges",
        action="append",
        metavar="NAME:[0,100]",
        help="an input's values; repeatable",
    )
    add("--seed", type=int, metavar="N", help="for generated inputs (default 0)")


def _add_reduction(parser: Parser, *, modes: bool = True) -> None:
    add = parser.add_argument_group("the result").add_argument
    add("-o", "--output", metavar="DIR", help="the result folder (default <model>-reduced)")
    add("--overwrite", action="store_true", help="replace an earlier result")
    add("--resume", action="store_true", help="go on with a run that was stopped")
    if modes:
        add("--all", action="store_true", help="reduce each distinct failure, to its own folder")
    add("--anonymize", action="store_true", help="rename everything, and strip metadata")

    add = _add_search_bounds(parser, "the search").add_argument
    add("--keep", action="append", metavar="NODE", help="pin a node, or a glob; repeatable")
    add("-j", "--jobs", type=int, metavar="N", help="checks at a time (default: by the machine)")
    if modes:
        add("--step", action="store_true", help="steer the search from a prompt")
        add(
            "--manual", action="store_true", help="run each candidate yourself, and say if it fails"
        )


def _add_display(parser: Parser) -> None:
    group = parser.add_argument_group("what is shown")
    add = group.add_mutually_exclusive_group().add_argument
    add("--quiet", action="store_true", help="no progress: only warnings and the summary")
    add("--verbose", action="store_true", help="every candidate, and the backends' own output")
    group.add_argument("--json", action="store_true", help="an event per line, the result last")


def _parse_with_command(parser: Parser, argv: Sequence[str]) -> argparse.Namespace:
    end = _end_of_our_flags(argv)
    if end == len(argv) or argv[end] == "--":
        options = parser.parse_args(argv)
    else:  # argparse would still look for our flags, and for `--`, in the user's command
        options = parser.parse_args(argv[:end])
        attached = argv[end].partition("=")[2]
        options.check_command = _command(parser, [*filter(None, [attached]), *argv[end + 1 :]])
    codes, patterns = options.fail_code or [], options.fail_regex or []
    if options.model is None:  # a flag that takes several values may have swallowed it
        takers = [each for each in (*codes, *patterns) if each[1:] and os.path.exists(each[-1])]
        if len(takers) != 1:
            parser.error("Name a MODEL" + ", before --check" * bool(options.check_command))
        options.model = takers[0].pop()
    options.fail_patterns = [pattern for each in patterns for pattern in each]
    try:
        options.fail_codes = [int(code) for each in codes for code in each]
    except ValueError:
        parser.error("--fail-code takes whole numbers")
    return options


def _end_of_our_flags(argv: Sequence[str]) -> int:
    ends = (word == "--" or word.partition("=")[0] == "--check" for word in argv)
    return next((at for at, is_end in enumerate(ends) if is_end), len(argv))


def _command(parser: Parser, words: list[str]) -> list[str]:
    """People quote the whole command as often as not."""
    if len(words) == 1 and not (os.path.exists(words[0]) or shutil.which(words[0])):
        try:
            words = shlex.split(words[0])
        except ValueError as error:
            parser.error(f"--check: {str(error).lower()}")
    if not words:
        parser.error("--check needs a command")
    return words


def _comma_list(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names:
        raise argparse.ArgumentTypeError("name at least one pass")
    return names
