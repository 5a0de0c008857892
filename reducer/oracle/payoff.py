"""How the backend's time compares with ours, which decides whether a guess pays."""

import time
from collections import deque
from collections.abc import Callable

WORTHWHILE = 1.0  # a quicker check is mostly our own work, which no other core can share
WORTHWHILE_IF_HOPEFUL = 5.0  # behind a case that may well be adopted, many guesses are in vain
TRIALS_KEPT = 8


class Payoff:
    """A ratio and not a time, so that a faster machine guesses where a slower one does."""

    def __init__(self, own_clock: Callable[[], float] = time.thread_time) -> None:
        self._own_clock, self._last_reading = own_clock, own_clock()
        self._backend: deque[float] = deque(maxlen=TRIALS_KEPT)
        self._own: deque[float] = deque(maxlen=TRIALS_KEPT)

    def note_trial(self, backend_seconds: float) -> None:
        reading = self._own_clock()
        self._backend.append(backend_seconds)
        self._own.append(reading - self._last_reading)
        self._last_reading = reading

    def guessing_pays(self, *, hopeful: bool) -> bool:
        if not self._own:
            return False
        usual_own = sorted(self._own)[len(self._own) // 2]
        return min(self._backend) >= usual_own * (WORTHWHILE_IF_HOPEFUL if hopeful else WORTHWHILE)
