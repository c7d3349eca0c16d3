"""How a slow command tells the person what it is waiting for."""

from collections.abc import Callable

Progress = Callable[[str], object]


def no_progress(note: str) -> None:
    pass
