"""What the relay can be told. A link is a connection: a client's has a positive id, a backend's a negative one."""

from msgspec import Struct

from senpid.protocol.envelope import Frame
from senpid.relay.permissions import Rights
from senpid.relay.state import Peer, Policy, Variables


class Event(Struct, gc=False):
    pass


class Connected(Event):
    link: int
    peer: Peer


class Received(Event):
    link: int
    frame: Frame


class Closed(Event):
    link: int


class Tick(Event):
    """The time in `Relay.next_tick` has come."""


class Configured(Event):
    policy: Policy


class Touched(Event):
    """The idle timeout starts again."""


class TurnsRefused(Event):
    """New turns get this error, until an empty one is given."""

    reason: str


# What has become of the backend


class BackendChanged(Event):
    """Its state, for those who watch."""

    state: str


class AccountChanged(Event):
    is_old: bool


class BackendLeaving(Event):
    """It takes no more requests, but its last frames are still being read."""


class BackendGone(Event):
    reason: str
    crashed: bool = False


class BackendFailed(Event):
    """No backend will come for those who wait."""

    reason: str


# Answers to actions


class Process(Struct, gc=False):
    cwd: str | None = None
    lists_all: bool = False
    digest: str = ""  # of its variables, if it has any
    variables: dict[str, str] = {}


class Inspected(Event):
    client: int
    process: Process | None = None
    thread_id: str = ""


class RightsRead(Event):
    task: int
    rights: Rights | None
    error: str = ""


class RightsSaved(Event):
    task: int


# Commands of the supervisor. Each is answered by one `Done` with its number.


class Command(Event):
    number: int


class Attach(Command):
    """A new backend listens. Done when requests pass again."""

    kind: str
    variables: Variables = Variables()


class Survey(Command):
    """Catch up with the backend's work."""


class Retire(Command):
    """Let go of the backend if nothing would be lost. Otherwise the result's `reasons` say what is in the way."""


class Interrupt(Command):
    """The result's `turn` is the one that was interrupted. A job that waits to go on is called off."""

    thread_id: str
