"""A server with no parser for its model's reasoning leaves that at the start of the text, between two tags."""

from senpid.agent.model.reply import MESSAGE, REASONING, Reply

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkTags:
    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._in_answer = False
        self._thought: list[str] = []
        self._held = ""  # may turn out to be the start of a tag

    @property
    def thought(self) -> str:
        """With its tags, as the model's template expects it back."""
        return "".join(self._thought) + _CLOSE if self._thought else ""

    def add(self, text: str) -> None:
        if self._in_answer:
            self._reply.add(MESSAGE, text)
            return
        text, self._held = self._held + text, ""
        if self._thought:
            self._add_thought(text)
        elif text.lstrip().startswith(_OPEN):
            self._thought.append(_OPEN)
            self._add_thought(text.lstrip().removeprefix(_OPEN))
        elif _OPEN.startswith(text.lstrip()):
            self._held = text
        else:
            self._in_answer = True
            self._reply.add(MESSAGE, text)

    def finish(self) -> None:
        held, self._held = self._held, ""
        if held:
            self._reply.add(REASONING if self._thought else MESSAGE, held)

    def _add_thought(self, text: str) -> None:
        thought, closed, answer = text.partition(_CLOSE)
        if not closed and (at := thought.rfind("<")) >= 0 and _CLOSE.startswith(thought[at:]):
            thought, self._held = thought[:at], thought[at:]
        self._thought.append(thought)
        self._reply.add(REASONING, thought)
        if closed:
            self._in_answer = True
            self._reply.add(MESSAGE, answer.lstrip())
