"""What the relay asks its caller to do, in order."""

from msgspec import Struct

from senpid.protocol import close_codes
from senpid.protocol.envelope import Frame
from senpid.protocol.types import Json
from senpid.relay.permissions import Rights


class Action(Struct, gc=False):
    pass


class Send(Action):
    link: int
    frame: Frame


class Dial(Action):
    """Connect to the backend. The link takes frames at once, and is reported closed if the dial fails."""

    link: int


class Close(Action):
    link: int
    code: int = close_codes.NORMAL
    reason: str = ""


class Inspect(Action):
    """Look at a client's process, and at the rollout that its request names, if any. Answer with `Inspected`."""

    client: int
    pid: int | None
    with_environment: bool
    rollout: str


class CheckAccount(Action):
    """Answer with `AccountChanged`, at once, if the backend's login is no longer the stored one."""


class AccountSet(Action):
    """The backend itself has logged in or out."""


class ReadRights(Action):
    """Answer with `RightsRead`: the thread's record, brought up to date with the rollout."""

    task: int
    thread_id: str
    rollout: str
    known: Rights | None


class SaveRights(Action):
    """Answer with `RightsSaved`, unless `task` is 0."""

    task: int
    thread_id: str
    rollout: str
    rights: Rights


class DeleteRights(Action):
    thread_id: str


class Done(Action):
    command_id: int
    result: Json = {}
    error: str = ""


class Publish(Action):
    """Something that a person may want to be told."""

    event: Json


class Log(Action):
    problem: str


class BackendNeeded(Action):
    pass


class BackendRetired(Action):
    """The relay has let go of it, so it can be stopped."""


class BackendLost(Action):
    """It has hung up on the relay."""


class CrashExplained(Action):
    """One thread caused it, and has been set aside."""


class Changed(Action):
    """Work has begun or ended, or a client has come or gone."""
