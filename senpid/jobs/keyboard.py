"""Asking the person at the terminal for the answer to a server request, without blocking."""

import os
from contextlib import suppress

from senpid.errors import UsageError
from senpid.instance.text import printable
from senpid.jobs.server_requests import ServerRequest
from senpid.protocol.types import Json

_STDERR = 2
_LINE_BYTES = 65536


def open_keyboard() -> "Keyboard | None":
    """None if nobody would see a question. With stdin piped, the terminal can still be read."""
    if os.isatty(_STDERR):
        with suppress(OSError):
            return Keyboard(0 if os.isatty(0) else os.open("/dev/tty", os.O_RDONLY))
    return None


class Keyboard:
    """Call `ask`, then `read` each time that this is readable until it gives the result, or `withdraw`."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._request: ServerRequest | None = None
        self._answers: list[str] = []
        self._is_hiding = False

    def fileno(self) -> int:
        return self._descriptor

    def ask(self, request: ServerRequest) -> None:
        import termios

        termios.tcflush(self._descriptor, termios.TCIFLUSH)  # what was typed earlier is no answer to this
        self._request, self._answers = request, []
        self._prompt(request)

    def read(self) -> Json | None:
        request = self._request
        assert request
        line = os.read(self._descriptor, _LINE_BYTES).decode(errors="replace")
        if self._is_hiding or not line:
            self.withdraw()
        questions, typed = request.questions, line.rstrip("\n")
        if not questions:
            return request.approval() if typed.strip().lower() in ("y", "yes") else request.denial()
        if not line:  # Ctrl-D
            return request.denial()
        try:
            questions[len(self._answers)].read(typed)
            self._answers.append(typed)
        except UsageError as mistake:
            _print(f"{mistake.message}; Ctrl-D declines\n")
        if len(self._answers) == len(questions):
            return request.answer(self._answers)
        self._prompt(request)
        return None

    def withdraw(self) -> None:
        """End the line of the prompt."""
        self._hide_typing(False)
        with suppress(OSError):  # the terminal may have gone
            _print("\n")

    def _prompt(self, request: ServerRequest) -> None:
        if questions := request.questions:
            question = questions[len(self._answers)]
            self._hide_typing(question.secret)
            _print(f"{question.text if len(questions) > 1 else 'Answer'}: ")
        else:
            _print("Allow it? [y/N] ")

    def _hide_typing(self, hide: bool) -> None:
        import termios

        if hide != self._is_hiding:
            self._is_hiding = hide
            with suppress(termios.error):
                modes = termios.tcgetattr(self._descriptor)
                modes[3] = modes[3] & ~termios.ECHO if hide else modes[3] | termios.ECHO
                termios.tcsetattr(self._descriptor, termios.TCSANOW, modes)


def _print(text: str) -> None:
    os.write(_STDERR, printable(text).encode())
