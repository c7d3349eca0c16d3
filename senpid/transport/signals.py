"""Signals for a server's event loop."""

import asyncio
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

CONTROL_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


@contextmanager
def handling_signals(handler: Callable[[int], object]) -> Iterator[None]:
    """Afterwards they are ignored: a late one must not cut the clean-up short, or hit a closed loop."""
    loop = asyncio.get_running_loop()
    for number in CONTROL_SIGNALS:
        loop.add_signal_handler(number, handler, number)
    try:
        yield
    finally:
        for number in CONTROL_SIGNALS:
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_IGN)
