"""Durations as items report them."""

import time


def milliseconds_since(started: float) -> int:
    return round((time.monotonic() - started) * 1000)
