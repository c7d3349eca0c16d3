"""Waiting on conditions. The deadline only turns a hang into a failure."""

import asyncio
import time

DEADLINE = 30.0


def _attempts(condition, timeout):
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        yield condition()
    yield condition()  # the last look may have begun long ago, on a machine that then stalled
    code = condition.__code__
    raise AssertionError(f"still false after {timeout} s: {code.co_filename}:{code.co_firstlineno}")


def wait_until(condition, timeout=DEADLINE):
    for value in _attempts(condition, timeout):
        if value:
            return value
        time.sleep(0.02)
    return None


async def until(condition, timeout=DEADLINE):
    for value in _attempts(condition, timeout):
        if value:
            return value
        await asyncio.sleep(0.02)
    return None
