"""Real exports beside the floor: `check` on each as it is, and a reduction with a bug in it."""

import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx

from benchmarks import floor, hub
from benchmarks.corpus import Case
from benchmarks.faults import plant_relu_clip
from benchmarks.markdown import print_header, print_machine, print_row, seconds, size
from benchmarks.meter import Usage, measure
from benchmarks.polygraphy import compile_bytecode
from benchmarks.recipe import Recipe
from benchmarks.selection import case_parser, picked
from benchmarks.subject import COMMAND, ROOT, Subject, run_reducer
from benchmarks.two_files import change_one_weight

PUBLISHED = {
    "minilm": replace(hub.MINILM, draw_inputs=hub.QUANTIZED_MINILM.draw_inputs),
    "minilm-int8": hub.QUANTIZED_MINILM,
    "piper": hub.PIPER,
    "kokoro": hub.KOKORO,
    "whisper": hub.WHISPER,
}
EXPORTED = ("gpt2", "vit")
OTHER_JOBS_ON = "minilm"
HOSTS = ("Erf", "Conv", "Gemm")  # the bug goes behind the commonest of these


def healthy(name: str, exported: Path | None, folder: Path) -> Subject:
    if name in PUBLISHED:
        return PUBLISHED[name].save(PUBLISHED[name].load(), folder)
    assert exported is not None
    return Subject(exported.absolute() / name)


def with_bug(subject: Subject, folder: Path) -> tuple[Subject, list[str]]:
    """Two thirds of the way through."""
    model, faulty = onnx.load(subject.model), Subject(folder)
    hosts = max(([n for n in model.graph.node if n.op_type == op] for op in HOSTS), key=len)
    planted = plant_relu_clip(model.graph, hosts[2 * len(hosts) // 3])
    folder.mkdir()
    onnx.save(model, faulty.model)
    shutil.copy(subject.inputs, faulty.inputs)
    return faulty, planted


def timed(run: Callable[..., Usage], rounds: int) -> Usage:
    """Memory from a run of its own, as sampling it takes time."""
    usage = run(sampled=True)
    times = [run(sampled=False).seconds for _ in range(rounds)]
    return replace(usage, seconds=statistics.median(times or [usage.seconds]))


def command(*argv: object, sampled: bool) -> Usage:
    usage = measure(list(map(str, argv)), ROOT, sampled=sampled)
    if usage.code:
        raise SystemExit(f"{argv} ended with {usage.code}:\n{usage.output}")
    return usage


def race(name: str, subject: Subject, scratch: Path, rounds: int, *, alone: bool) -> list[float]:
    """Prints a row, and returns the times of `check` and of the reduction over the floor's."""
    faulty, planted = with_bug(subject, scratch / "faulty")

    def reduce(*, sampled: bool) -> Usage:
        run = run_reducer(faulty, scratch, sampled=sampled)
        if not run.isolates(planted):
            raise SystemExit(f"{name} does not end at the planted nodes:\n{run.usage.output}")
        return run.usage

    least = floor_of(subject)
    check = partial(command, *COMMAND, "check", subject.model, "--inputs", subject.inputs)
    ours = timed(check, rounds), timed(reduce, rounds)
    ratios = [each.seconds / least.seconds for each in ours]
    print_row(
        name,
        size(subject.model.stat().st_size),
        seconds(least.seconds),
        *(over(each, least) for each in ours),
        "" if alone else polygraphy(name, faulty, scratch),
        size(least.tree_memory),
        *(f"{each.tree_memory / least.tree_memory:.1f}" for each in ours),
    )
    return ratios


def other_jobs(scratch: Path, rounds: int) -> None:
    """Each must end with exit code 0: a repair, a reproducer, or agreement."""
    subject = healthy(OTHER_JOBS_ON, None, scratch / "healthy")
    faulty, changed = with_bug(subject, scratch / "faulty")[0], scratch / "changed.onnx"
    change_one_weight((model := onnx.load(subject.model)).graph)
    onnx.save(model, changed)
    folder = "-o", scratch / "result", "--overwrite"
    jobs = {
        "`repair --backend ort`, with the bug": (
            "repair",
            faulty.model,
            "--backend",
            "ort",
            *folder,
        ),
        "`repair --to fp16`": ("repair", subject.model, "--to", "fp16", *folder),
        "two files, with one weight changed": (
            subject.model,
            changed,
            "-o",
            scratch / "pair",
            "--overwrite",
        ),
        "`check --transform onnxslim`": ("check", subject.model, "--transform", "onnxslim"),
    }
    least = floor_of(subject)
    print(f"\nOn {OTHER_JOBS_ON}, whose floor is now {seconds(least.seconds)}:")
    print_header("job", "time (over the floor)", "memory over the floor's")
    for job, arguments in jobs.items():
        usage = timed(partial(command, *COMMAND, *arguments, "--inputs", subject.inputs), rounds)
        print_row(job, over(usage, least), f"{usage.tree_memory / least.tree_memory:.1f}")


def floor_of(subject: Subject) -> Usage:
    both_sides = (subject.backend, subject.reference, subject.model, subject.inputs)
    return timed(partial(command, sys.executable, floor.__file__, *both_sides), 3)


def over(usage: Usage, least: Usage) -> str:
    return f"{seconds(usage.seconds)} ({usage.seconds / least.seconds:.1f})"


def polygraphy(name: str, subject: Subject, scratch: Path) -> str:
    outcome = Recipe(Case(name, "", 2), subject, scratch / "polygraphy", sampled=False).run()
    result = f"{outcome.nodes} nodes" if outcome.nodes else "no result"
    return "; ".join([f"{seconds(outcome.seconds)}, {result}", *outcome.remarks])


def main() -> None:
    parser = case_parser(__doc__)
    parser.add_argument("--exported", type=Path, help="the folder from export_from_torch.py")
    parser.add_argument("--alone", action="store_true", help="leave Polygraphy out")
    parser.add_argument("--rounds", type=int, default=1, help="timed rounds (default 1)")
    options = parser.parse_args()
    models = [*PUBLISHED, *(EXPORTED if options.exported else ())]
    names = picked([*models, "other-jobs"], options.cases)
    compile_bytecode()
    print_machine()
    print_header(
        *("model", "size", "floor", "`check` (over the floor)", "reduce (over the floor)"),
        *("Polygraphy", "floor's memory", "`check` over that", "reduce over that"),
    )
    ratios = []
    for name in filter(models.__contains__, names):
        with tempfile.TemporaryDirectory() as folder:
            subject = healthy(name, options.exported, Path(folder, "healthy"))
            ratios.append(race(name, subject, Path(folder), options.rounds, alone=options.alone))
    if ratios:
        check, reduce = map(statistics.geometric_mean, zip(*ratios, strict=True))
        print(f"\nOver the floor, as geometric means: `check` {check:.1f}, reduce {reduce:.1f}.")
    if "other-jobs" in names:
        with tempfile.TemporaryDirectory() as folder:
            other_jobs(Path(folder), options.rounds)


if __name__ == "__main__":
    main()
