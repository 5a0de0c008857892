"""How often a SIMULATED fault that shows in 30% of runs is still reduced to its two nodes."""

import argparse
import tempfile
import time
from pathlib import Path

import reducer
from benchmarks.markdown import print_header, print_machine, print_row, seconds
from tests import graphs, simulated_backend

NODES = 100


def ends_minimal(per: str, seed: int, scratch: Path) -> bool:
    model, first = graphs.chain(NODES), 4 * seed % (NODES - 1)
    fault = f"when=n{first}>n{first + 1},rate=0.3,per={per},seed={seed},log={scratch / 'log'}"
    result = reducer.reduce(
        model,
        backend=f"{simulated_backend.__file__}:{fault}",
        inputs=graphs.random_feeds(model, seed),
        output=scratch / "result",
    )
    return (result.kind, result.nodes_after) == ("flaky", 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("per", nargs="*", default=["run", "compile", "process"])
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    print_machine()
    print_header("the fault is drawn per", "minimal and called flaky", "failed seeds", "mean time")
    for per in arguments.per:
        started, failed = time.monotonic(), []
        for seed in range(arguments.seeds):
            with tempfile.TemporaryDirectory() as scratch:
                failed += [] if ends_minimal(per, seed, Path(scratch)) else [seed]
        mean = seconds((time.monotonic() - started) / arguments.seeds)
        print_row(per, f"{arguments.seeds - len(failed)} of {arguments.seeds}", failed or "", mean)


if __name__ == "__main__":
    main()
