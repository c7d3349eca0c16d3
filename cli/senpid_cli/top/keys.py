"""The keys that act on one thread, on whichever screen it is shown."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.screen import Screen

from senpid.errors import SenpidError
from senpid.instance.paths import Instance
from senpid.instance.text import printable
from senpid.jobs import inbox
from senpid_cli.top import actions, dialogs
from senpid_cli.top.board import Board
from senpid_cli.top.rows import Row


class ThreadScreen(Screen[None]):
    """Each key opens a dialog first, because rows move, and a key can land on another thread than was meant.

    Keys can come in a burst, as over SSH. Textual finishes a binding with `priority` before it routes the next key,
    so what is typed straight after `m` reaches the message, and is not taken for commands.
    """

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("a", "approve", "approve", priority=True),
        Binding("a", "answer", "answer", priority=True),
        Binding("d", "deny", "deny", priority=True),
        Binding("i", "interrupt", "interrupt", priority=True),
        Binding("m", "message", "message", priority=True),
    ]

    def __init__(self, board: Board) -> None:
        super().__init__()
        self.board = board
        self.row: Row | None = None
        self._keys: set[str] = set()
        self._unsent: dict[str, str] = {}  # messages, by thread

    def update(self) -> None:
        """Show the board as it is now."""
        raise NotImplementedError

    def answered(self) -> None:
        """A request has been answered from here."""

    def select(self, row: Row | None) -> None:
        self.row, keys = row, set()
        if row:
            keys = {"open", "message", "interrupt"} if row.is_busy else {"open", "message"}
            if row.approval:
                keys |= {"deny", "answer" if inbox.request_of(row.approval).questions else "approve"}
        if keys != self._keys:
            self._keys = keys
            self.refresh_bindings()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action in self._keys or action not in ("open", "approve", "answer", "deny", "interrupt", "message")

    def act(self, work: Callable[[], str | None]) -> None:
        def run() -> None:
            try:
                if done := work():
                    notify(done, markup=False, timeout=2)
            except SenpidError as error:
                notify(printable(str(error)), severity="error", markup=False, timeout=10)

        notify = self.app.notify
        self.board.carry_out(run)

    def _instance_of(self, row: Row) -> Instance:
        return self.board.feeds[row.instance].instance

    async def _put(self, dialog: type[dialogs.RequestDialog]) -> None:
        def reply(chosen: dialogs.Reply | None) -> None:
            if chosen:
                self.act(partial(actions.respond, self._instance_of(row), approval, *chosen))
                self.answered()

        assert self.row and self.row.approval
        row, approval = self.row, self.row.approval
        await self.app.push_screen(dialog(row, approval), reply)

    async def action_approve(self) -> None:
        await self._put(dialogs.Approve)

    async def action_answer(self) -> None:
        await self._put(dialogs.Answer)

    async def action_deny(self) -> None:
        await self._put(dialogs.Deny)

    async def action_interrupt(self) -> None:
        def interrupt(is_sure: bool | None) -> None:
            if is_sure:
                self.act(partial(actions.interrupt, self._instance_of(row), row.id))

        assert self.row
        await self.app.push_screen(dialogs.Interrupt(row := self.row), interrupt)

    async def action_message(self) -> None:
        def deliver(text: str) -> str:
            self._unsent[row.id] = text  # so that it need not be typed again if this fails
            done = actions.send(self._instance_of(row), row.id, text)
            self._unsent.pop(row.id, None)
            return done

        def send(text: str | None) -> None:
            if text:
                self.act(partial(deliver, text))

        assert self.row
        row = self.row
        await self.app.push_screen(dialogs.Write(row, self._unsent.get(row.id, "")), send)
