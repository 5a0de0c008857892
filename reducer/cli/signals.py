"""Turns a request to stop into one exception, raised where it is safe, so that work is saved."""

import _thread
import contextlib
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from types import FrameType

RETRY_SECONDS = 0.05


class Terminated(KeyboardInterrupt):
    """A signal other than Ctrl-C. It saves in the same way, but no prompt may catch it."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


def signal_of(stop: BaseException) -> int:
    return stop.number if isinstance(stop, Terminated) else signal.SIGINT


@contextlib.contextmanager
def stopping_on_signals() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:  # no nohup
        numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, _stop) for number in numbers}
    report_lost = sys.unraisablehook

    def recover(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception that is raised inside a finalizer."""
        if isinstance(lost.exc_value, KeyboardInterrupt):
            _send_again(signal_of(lost.exc_value))
        else:
            report_lost(lost)

    sys.unraisablehook = recover
    try:
        yield
    finally:
        sys.unraisablehook = report_lost
        for number, handler in previous.items():
            if signal.getsignal(number) is _stop:
                signal.signal(number, handler)


def ignore_signals() -> None:
    """For a process that is on its way out after a stop."""
    for number in signal.valid_signals():
        if signal.getsignal(number) is _stop:
            signal.signal(number, signal.SIG_IGN)


def _stop(number: int, frame: FrameType | None) -> None:
    if _is_stopping():
        return
    if frame and _would_garble_an_interrupt(frame):
        _send_again(number)
        return
    raise KeyboardInterrupt if number == signal.SIGINT else Terminated(number)


def _is_stopping() -> bool:
    """Whether the interrupted code is clearing up after an earlier stop."""
    error = sys.exception()
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def _would_garble_an_interrupt(frame: FrameType) -> bool:
    """Importing an extension module, or starting a thread, can turn it into another failure."""
    return any(
        each.f_code.co_filename == "<frozen importlib._bootstrap>"
        or each.f_code is threading.Thread.start.__code__
        for each, _ in traceback.walk_stack(frame)
    )


def _send_again(number: int) -> None:
    main = threading.main_thread().ident
    assert main is not None

    def send() -> None:
        if sys.platform == "win32":
            _thread.interrupt_main(signal.Signals(number))
        else:
            signal.pthread_kill(main, number)  # a real signal also ends a blocking call

    timer = threading.Timer(RETRY_SECONDS, send)
    timer.daemon = True
    timer.start()
