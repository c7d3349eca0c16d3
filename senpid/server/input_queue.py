"""Messages that wait for a thread to be free. Each then gets a turn of its own."""

from msgspec import Struct

from senpid.server.params import UserInput

MAX_QUEUED = 100


class Submission(Struct, frozen=True, rename="camel"):
    id: str
    input: list[UserInput]
    client_user_message_id: str


class Queue(Struct, frozen=True):
    submissions: tuple[Submission, ...] = ()
    paused: bool = False  # by an interrupt, which should stop the work; until another turn has ended

    def without(self, submission_id: str) -> "Queue":
        left = tuple(each for each in self.submissions if each.id != submission_id)
        return Queue(left, self.paused and bool(left))
