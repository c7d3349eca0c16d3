"""Approving, answering, confirming and writing a message. A dialog is about one request or thread for good."""

from functools import partial
from typing import ClassVar, TypeVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.events import Paste
from textual.screen import ModalScreen
from textual.widgets import Footer, Input, Static

from senpid.errors import UsageError
from senpid.instance.text import printable
from senpid.jobs import inbox
from senpid.jobs.markup import coloured
from senpid.protocol.types import Json
from senpid_cli.top.rows import Row

Result = TypeVar("Result")
Reply = tuple[Json, str]  # the result for the backend, and what to tell the person
_READING_SECONDS = 0.3  # a `y` that comes sooner is part of a word, such as "okay", and no answer
_NO = Binding("n", "dismiss(None)", show=False)


class Dialog(ModalScreen[Result | None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss(None)", "cancel")]

    def __init__(self, row: Row) -> None:
        super().__init__()
        self.row = row

    def compose(self) -> ComposeResult:
        with Vertical(id="dialog") as box:
            box.border_title = Content(self.row.title or self.row.id)
            yield from self.body()
        yield Footer(show_command_palette=False)

    def body(self) -> ComposeResult:
        raise NotImplementedError

    def on_mount(self) -> None:
        for field in self.query(Input):
            self.set_focus(field)  # at once, for the keys that have been typed already


class RequestDialog(Dialog[Reply]):
    """All of a request."""

    def __init__(self, row: Row, approval: Json) -> None:
        super().__init__(row)
        self.approval, self.request = approval, inbox.request_of(approval)
        self._has_lapsed = False

    def body(self) -> ComposeResult:
        with VerticalScroll():
            yield Static(Text("\n").join(map(coloured, self.request.describe())))

    def lapse(self) -> None:
        """The request no longer waits. The dialog stays, or the keys that are being typed would go to another."""
        if not self._has_lapsed and self.is_mounted:
            self.say("This no longer needs an answer. Esc closes it.", "yellow")
            self._has_lapsed = True

    def say(self, text: str, style: str = "") -> None:
        if not self._has_lapsed:
            self.query_one(".question", Static).update(Text(printable(text), style))

    def action_deny(self) -> None:
        self.dismiss((self.request.denial(), "Denied"))


class Deny(RequestDialog):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("y", "deny", "deny it"), _NO]

    def body(self) -> ComposeResult:
        yield from super().body()
        yield Static("Deny it, and let the turn go on? (y/n)", classes="question")


class Approve(RequestDialog):
    """What does not fit must be scrolled to first, or a command could hide its end below the screen."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "approve(False)", "approve"),
        Binding("s", "approve(True)", "approve for the session"),
        Binding("n,d", "deny", "deny"),
    ]
    _has_seen_all = False

    def body(self) -> ComposeResult:
        yield from super().body()
        yield Static("", classes="question")

    def on_mount(self) -> None:
        follow = partial(self.watch, self.query_one(VerticalScroll), "scroll_y", self._scrolled)
        self.call_after_refresh(self.set_timer, _READING_SECONDS, follow)  # until then, its height is not known

    def _scrolled(self) -> None:
        self._has_seen_all |= self.query_one(VerticalScroll).is_vertical_scroll_end
        question = (
            "Allow it? (y/n)" if self._has_seen_all else "There is more below. Scroll to the end before you approve."
        )
        obstacle = self.request.obstacle
        self.say(f"It cannot be approved here: {obstacle}" if obstacle else question)

    def action_approve(self, for_session: bool) -> None:
        if not self._has_seen_all:
            self.query_one(VerticalScroll).scroll_page_down(animate=False)
        elif not self.request.obstacle:
            self.dismiss((self.request.approval(for_session=for_session), "Approved"))


class Answer(RequestDialog):
    """One question at a time."""

    def __init__(self, row: Row, approval: Json) -> None:
        super().__init__(row, approval)
        self._answers: list[str] = []

    def body(self) -> ComposeResult:
        yield from super().body()
        yield Static("", classes="question")
        yield Input(compact=True, select_on_focus=False)

    def on_mount(self) -> None:
        self._ask()

    def _ask(self, mistake: str = "") -> None:
        questions, field = self.request.questions, self.query_one(Input)
        question = questions[len(self._answers)]
        label = question.text if len(questions) > 1 else "Your answer"
        self.say(mistake or label, "red" if mistake else "")
        field.value, field.password = "", question.secret
        field.placeholder = "a choice, or its number" if question.choices else "Enter sends it"

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.stop()
        try:
            self.request.questions[len(self._answers)].read(event.value)
        except UsageError as mistake:
            self._ask(mistake.message)
            return
        self._answers.append(event.value)
        if len(self._answers) < len(self.request.questions):
            self._ask()
        else:
            self.dismiss((self.request.answer(self._answers), "Answered"))


class Interrupt(Dialog[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("y", "dismiss(True)", "interrupt it"), _NO]

    def body(self) -> ComposeResult:
        yield Static(Text(self.row.step))
        yield Static("Interrupt it? (y/n)", classes="question")


class Write(Dialog[str]):
    def __init__(self, row: Row, draft: str) -> None:
        super().__init__(row)
        self._draft = draft

    def body(self) -> ComposeResult:
        is_running = self.row.state == "working" or self.row.approval
        yield Static("Add to its running turn:" if is_running else "Start its next turn:")
        yield _Line(
            self._draft.replace("\n", _Line.BREAK), placeholder="Enter sends it", compact=True, select_on_focus=False
        )

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.stop()
        if event.value.strip():
            self.dismiss(event.value.replace(_Line.BREAK, "\n"))


class _Line(Input):
    """Textual keeps only the first line of what is pasted."""

    BREAK = "⏎"

    def on_paste(self, event: Paste) -> None:
        event.text = self.BREAK.join(event.text.splitlines())
