"""Signals for a server's event loop."""

import asyncio
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

CONTROL_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


@contextmanager
def handling_signals(handler: Callable[[int], object], caught: list[int]) -> Iterator[None]:
    """`caught` holds those that `handler` has not had yet, which may include some from before.

    Afterwards they are ignored: a late one must not cut the clean-up short, or hit a closed loop.
    """

    def deliver() -> None:
        while caught:
            handler(caught.pop(0))

    loop = asyncio.get_running_loop()
    for number in CONTROL_SIGNALS:
        loop.add_signal_handler(number, deliver)  # it wakes the loop
        signal.signal(number, lambda number, _: caught.append(number))
    loop.call_soon(deliver)
    try:
        yield
    finally:
        for number in CONTROL_SIGNALS:
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_IGN)


def block_signals() -> None:
    """In this thread only."""
    signal.pthread_sigmask(signal.SIG_BLOCK, CONTROL_SIGNALS)
