"""How often a case is run, and in which processes."""

import math
from dataclasses import dataclass
from typing import Literal

from reducer.oracle.failure import Tally

CONFIDENCE = 0.99
"""The chance that a failure of the measured rate shows within the repeats that we choose."""
FEWEST_TRIALS = 3  # one in each warm process
MOST_TRIALS = 100
RUNS_PER_TRIAL = 4  # a run is cheap beside a compile, so a flaky case gets several


@dataclass(frozen=True)
class Plan:
    trials: int = 1
    runs: int = 1
    processes: Literal["warm", "fresh"] = "warm"
    """Warm trials take turns among a few workers, of which the first has a plain heap and the
    others a filled one. Each fresh trial starts a new process, with a fill of its own."""
    exhaustive: bool = False
    """Go on after results were seen to differ, so as to measure a rate."""


ONCE = Plan()
TWICE = Plan(trials=2)
THRICE = Plan(trials=3)


def cautious_rate(hits: int, trials: int) -> float:
    """The lower end of Wilson's interval at one standard error: too few repeats lose the bug."""
    spread = math.sqrt(hits * (trials - hits) / trials + 0.25)
    return (hits + 0.5 - spread) / (trials + 1)


def trials_needed(rate: float) -> int:
    """n misses overlook a failure of rate p with probability (1 - p) ** n."""
    if rate <= 0:
        return MOST_TRIALS
    needed = math.ceil(math.log(1 - CONFIDENCE) / math.log(1 - rate)) if rate < 1 else 1
    return min(max(needed, FEWEST_TRIALS), MOST_TRIALS)


def trials_to_see_change(tally: Tally) -> int:
    """A flaky failure shows by one failing run and one run unlike it; the rarer one decides."""
    rarer = min(tally.failing_trials, tally.odd_trials + 1)
    return trials_needed(cautious_rate(rarer, tally.trials))
