"""Spaces out a task of which only the latest matters, such as writing a checkpoint."""

import threading
import time
from collections.abc import Callable


class Debounce:
    """Runs a task at most every `pause` seconds, and leaves none waiting for longer."""

    def __init__(self, pause: float) -> None:
        self._pause, self._last = pause, time.monotonic()
        self._lock = threading.Lock()
        self._waiting: Callable[[], None] | None = None
        self._timer: threading.Timer | None = None
        self._error: Exception | None = None

    def soon(self, task: Callable[[], None]) -> None:
        """It may run on another thread. Raises what an earlier task raised there."""
        with self._lock:
            if error := self._error:
                self._error = None
                raise error
            self._waiting = task
            if self._timer is None:
                delay = max(0.0, self._last + self._pause - time.monotonic())
                self._timer = threading.Timer(delay, self._run_waiting)
                self._timer.daemon = True
                self._timer.start()

    def cancel(self) -> None:
        """Drop what is waiting. Once this returns, no task is running."""
        with self._lock:
            if self._timer:
                self._timer.cancel()
            self._waiting = self._timer = self._error = None

    def _run_waiting(self) -> None:
        with self._lock:
            if self._timer is not threading.current_thread() or not self._waiting:
                return
            task, self._waiting, self._timer = self._waiting, None, None
            try:
                task()
            except Exception as error:
                self._error = error
            self._last = time.monotonic()
