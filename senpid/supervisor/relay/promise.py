"""Just enough of a task runner to write a conversation with the backend as a coroutine.

A reply resumes its coroutine at once, inside the handler of that frame. So the coroutine sees
frames in the order in which they came, and a test needs no event loop.
"""

from collections.abc import Callable, Coroutine, Generator, Iterable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Promise(Generic[T]):
    def __init__(self) -> None:
        self.settled = False
        self.error: Exception | None = None
        self._value: T
        self._callbacks: list[Callable[[], object]] = []

    def resolve(self, value: T) -> None:
        self._value = value
        self._settle()

    def reject(self, error: Exception) -> None:
        self.error = error
        self._settle()

    def _settle(self) -> None:
        self.settled = True
        while self._callbacks:
            self._callbacks.pop(0)()

    def then(self, callback: Callable[[], object]) -> None:
        if self.settled:
            callback()
        else:
            self._callbacks.append(callback)

    def result(self) -> T:
        if self.error:
            raise self.error
        return self._value

    def __await__(self) -> Generator["Promise[T]", None, T]:
        if not self.settled:
            yield self
        return self.result()


def launch(coroutine: Coroutine[Any, None, T]) -> Promise[T]:
    """Run a coroutine that awaits nothing but promises."""
    outcome: Promise[T] = Promise()

    def step() -> None:
        try:
            awaited = coroutine.send(None)
        except StopIteration as stop:
            outcome.resolve(stop.value)
        except Exception as error:
            outcome.reject(error)
        else:
            awaited.then(step)

    step()
    return outcome


async def together(coroutines: Iterable[Coroutine[Any, None, T]]) -> list[T]:
    """Run them side by side."""
    return [await promise for promise in [launch(coroutine) for coroutine in list(coroutines)]]
