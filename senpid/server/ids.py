"""Ids and clocks."""

import os
import time


def now_us() -> int:
    return time.time_ns() // 1000


def new_id() -> str:
    """A version 7 UUID. Its 12 bits of sub-millisecond time make ids sort in order of creation."""
    ms, ns = divmod(time.time_ns(), 1_000_000)
    noise = os.urandom(8).hex()
    variant = "89ab"[int(noise[0], 16) % 4]
    return f"{ms >> 16:08x}-{ms & 0xFFFF:04x}-7{ns * 4096 // 1_000_000:03x}-{variant}{noise[1:4]}-{noise[4:]}"
