"""All that the relay knows, as plain data that msgspec can encode. Parts refer to each other by id.

Times are monotonic seconds, and None is never.
"""

from enum import StrEnum, auto

from msgspec import Struct, field

from senpid.instance.backends import KINDS, BackendKind
from senpid.protocol.envelope import RequestId
from senpid.protocol.types import Json
from senpid.relay import methods, thread_states
from senpid.relay.fields import dig, rows, text
from senpid.relay.permissions import Rights
from senpid.relay.thread_states import Change, ThreadState

IDLE: Json = {"type": "idle"}
NOT_LOADED: Json = {"type": "notLoaded"}
UNLOAD_SECONDS = 60.0  # a backend unloads a thread that has had no subscriber and no turn for this long


class Peer(Struct, frozen=True):
    transport: str = ""
    pid: int | None = None
    address: str | None = None


class Policy(Struct, frozen=True):
    """What the instance's settings tell the relay."""

    thread_idle_seconds: float | None = None
    client_environments: bool = True
    reload_now: str = "`senpid reload --now`"
    direct_connections: int = 8  # at a wake, clients beyond these share connections


class Variables(Struct, frozen=True):
    """What a thread's environment is made of, besides its client's. `instance.environment` explains each."""

    backend: dict[str, str] = {}
    baseline: dict[str, str] = {}
    passed: dict[str, str] = {}
    imposed: dict[str, str] = {}
    credentials: dict[str, str] = {}


class Request(Struct):
    """A client's request, or with no id its notification."""

    client: int
    id: RequestId | None
    method: str
    frame: bytes
    thread_id: str = ""
    params: Json = {}  # only for the methods that the relay reads, and less their bulky members
    inspected: bool = False
    refreshed: bool = False  # the thread's environment, as far as this resume does
    renewal_tried: bool = False
    is_job: bool = False
    restates_default: bool = False  # its sandbox is the config's, and nobody's choice
    awaits_idle: bool = False  # a `turn/start` that must not steer
    was_held: bool = False


class PendingRequest(Struct):
    """A request on a connection to the backend: a client's, the relay's own, or a client's that a task sends."""

    method: str
    thread_id: str
    frame: bytes  # empty once it cannot be sent again
    request: Request | None = None
    task: int = 0
    key: str = ""  # under which the task gets the answer
    due: float | None = None
    overdue: bool = False  # nothing waits for it any more
    attempts: int = 0
    turns_begun: int = 0  # by its thread, when it was sent
    notified: Json = {}  # the settings that were announced before its reply
    marked: list[int] = []  # the connections that expect its echo


class OpenItem(Struct):
    started: bytes  # the params of its `item/started`
    text: bytearray = field(default_factory=bytearray)


class OpenTurn(Struct):
    thread_id: str
    id: str  # empty if it was running already when the client subscribed
    announced: bool = False  # by `turn/started`
    ended: bool = False  # and yet a command of its runs on, in a background terminal
    items: dict[str, OpenItem] = {}


class CutTurn(Struct):
    turn: OpenTurn
    clients: list[int]


class Noise(Struct):
    """What one connection is about to hear of one thread, only because of something that the relay did."""

    load: bool = False  # the status of a thread that clients never saw go
    goals: int = 0
    usage: bool = False
    mcp_restarted: list[str] | None = None  # the servers that are up again
    late: bool = False  # a turn may have started before this connection was subscribed
    removal: bool = False  # it is being archived or deleted in its sleep


class Role(StrEnum):
    MONITOR = auto()  # the relay's own
    CLIENT = auto()  # one client's
    POOL = auto()  # shared by clients with the same capabilities


class Connection(Struct):
    """To the backend."""

    id: int
    role: Role
    client: int = 0
    capabilities: Json = {}  # of a pool
    members: set[int] = set()  # of a pool: the clients with no connection of their own
    dialled: bool = False
    open: bool = True
    ready: bool = False  # its `initialize` has been answered
    replayed: bool = False  # the relay sent that `initialize`
    greeted_with: set[str] = set()
    pending: dict[str, PendingRequest] = {}  # by the id on the wire
    early: list[str] = []  # those of `pending` that wait for it to be ready
    queued: int = 0  # how many are in `State.queue`
    pauses: int = 0
    unread: list[bytes] = []  # what came while it was paused
    turns: dict[str, dict[str, OpenTurn]] = {}  # by thread and turn
    ended_turns: list[str] = []  # the latest, since replies and items can trail their turn
    noise: dict[str, Noise] = {}  # by thread


class Asked(Struct):
    """A server request that one client has been sent."""

    public_id: RequestId
    backend_id: RequestId
    thread_id: str
    connection: int
    method: str
    answered: bool = False


class Approval(Struct):
    """A server request that waits for a person, whichever clients have been sent it."""

    id: str  # in the inbox
    backend_id: RequestId
    connection: int
    thread_id: str
    cwd: str
    kind: str
    since: float  # by the wall clock
    method: str
    params: bytes
    item: Json | None  # a file change's request does not hold the change
    answered: bool = False


class Job(Struct):
    turn_id: str
    output_schema: object = None
    crashed: bool = False  # each of these two is made up for once
    limited: bool = False
    next_input: str = ""  # of the turn that the relay is to start
    resume_at: float | None = None  # by the wall clock


class Operation(Struct):
    """Something that a client has started in the backend, and that a sleep would end."""

    method: str
    key: str
    thread_id: str = ""
    params: Json = {}  # if it can be started again
    started: bool = False  # the backend has said so


def is_observer(hello: Json | None) -> bool:
    """Such a client only looks, which is no reason to stay awake."""
    return dig(hello, "capabilities", "senpid", "observer") is True


class Client(Struct):
    id: int
    peer: Peer
    hello: Json | None = None  # its `initialize`, as the backend accepted it
    said_initialized: bool = False
    muted: frozenset[str] = frozenset()
    greeted_with: set[str] = set()
    used_at: float = 0.0
    cwd: str | None = None
    environment: str = ""  # its digest
    lists_all: bool = False  # it is `codex resume --all`
    warned: bool = False  # of credentials that differ
    connection: int = 0
    held: list[Request] = []  # they wait for a backend, in order
    inspecting: bool = False  # the first of them waits for `Inspected`
    waiting: int = 0  # requests that are held, here or by their thread
    waiting_bytes: int = 0
    subscriptions: set[str] = set()
    has_followed: bool = False  # some thread, through a pool
    operations: list[Operation] = []
    asked: dict[str, Asked] = {}  # by public id

    def count_waiting(self, request: Request, step: int) -> None:
        request.was_held = True
        self.waiting += step
        self.waiting_bytes += step * len(request.frame)

    def hold_first(self, request: Request) -> None:
        self.held.insert(int(self.inspecting), request)

    @property
    def name(self) -> str:
        return text(self.hello, "clientInfo", "name")

    @property
    def keeps_environments(self) -> bool:
        """Its resume leaves a thread's environment as it is."""
        return self.is_observer or dig(self.hello, "capabilities", "senpid", "keepEnvironment") is True

    @property
    def is_observer(self) -> bool:
        return is_observer(self.hello)

    @property
    def experimental(self) -> bool:
        return dig(self.hello, "capabilities", "experimentalApi") is True


class Thread(Struct):
    """One that the backend has loaded, or would have if the relay had never put anything to sleep."""

    id: str
    state: ThreadState
    status: Json  # as clients know it
    used_at: float  # when it last had work or a request
    released_at: float  # when the backend's unload timer last started
    loaded: bool = False  # in the backend, as far as the monitor has heard
    pretended: bool = False  # clients take it for loaded, whatever the backend does with it
    failure_forgotten: bool = False  # its last turn failed before its latest load
    verified: bool = False  # the relay has seen the settings that it was loaded with
    due: float | None = None  # when it must be looked at again

    cwd: str = ""
    rollout: str = ""
    live_members: Json = {}  # those of its description that only a loaded thread has
    rights: Rights | None = None
    confirmed: Rights | None = None  # as of the latest reply. A notification can be stale, so it widens nothing.
    corrected: bool = False  # the latest change of its settings was the relay's, which is no news to clients
    environment_lost: bool = False  # and nobody has been told
    record_is_due: bool = False  # of a backend that keeps the rights itself, and so only once the thread is used
    parent_id: str = ""
    children: list[str] = []
    ephemeral: bool = False
    is_title: bool = False  # an ephemeral thread that only made up a title
    raw_events: bool = False  # asked for at its start, and no resume can ask again
    blank: bool = False  # stored only because the relay asked, and not used since

    owner: int = 0  # the client whose capabilities it was loaded with
    subscribers: set[int] = set()
    attached: set[int] = set()  # the connections that the backend has subscribed
    followers: dict[int, int] = {}  # the subscribers that get its frames through a pool, and which
    waiting: list[Request] = []
    load: int = 0  # the task, while it is waking
    checking: bool = False  # a task is finding out something about it
    requests: list[tuple[int, str]] = []  # in flight, as their connections and methods

    turn_id: str = ""  # the latest
    turns_begun: int = 0
    turns_ended: int = 0
    turn_expected_until: float = 0.0
    watched_turn: int = -1  # `turns_begun` when the monitor last subscribed
    goal_active: bool = False
    goal_held: bool = False  # paused by the relay, until the thread has its rights back
    queued: bool = False  # input may be waiting for the running turn to end
    additions: int = 0  # to its queue
    interrupted: bool = False  # its latest turn was, and then its queue does not go on
    starts_itself: bool = False  # once it is loaded again
    terminals: int | None = 0  # None when a turn has run since they were counted

    cut: bool = False  # the backend has gone during its turn
    cut_commands: list[str] | None = None  # those that were running, if that was a crash
    job: Job | None = None
    expects_job: bool = False
    title: str = ""
    tokens: int | None = None
    since: float | None = None  # when its latest turn began or ended, by the wall clock
    ended_turns: list[str] = []  # the latest
    ending: Json | None = None  # of the latest of them
    ending_is_due: bool = False  # not published, as its goal goes on
    published_turn: str = ""  # the last whose ending was an event
    shown: Json | None = None  # what watchers know of it
    items_shown: set[str] = set()

    fault: str = ""
    crashes: int = 0  # in a row, at which it was loading or working
    self_started: bool = False  # its latest load was for a goal or queued input
    set_aside: bool = False

    @property
    def active(self) -> bool:
        return self.status.get("type") == "active"

    @property
    def starting(self) -> bool:
        return any(method in methods.STARTS_TURN for _, method in self.requests)

    @property
    def announced(self) -> bool:
        """Whether clients take it for loaded."""
        return self.status.get("type") != "notLoaded"

    @property
    def waits_for_person(self) -> bool:
        return self.active and bool(rows(self.status, "activeFlags"))

    def move(self, change: Change) -> None:
        self.state = thread_states.after(self.state, change)


class Task(Struct, kw_only=True, tag=True):
    """A conversation with the backend. It goes on when all that it has asked for has been answered."""

    id: int = 0
    command_id: int = 0  # the supervisor's command that its end answers
    step: int = 0
    waiting: int = 0
    results: dict[str, Json] = {}
    errors: dict[str, str] = {}


class Startup(Task):
    pass


class LoadStep(StrEnum):
    COUNT_TERMINALS = auto()
    DETACH = auto()
    DESCRIBE = auto()
    READ_RECORD = auto()
    READ_CONFIG = auto()
    HOLD_GOAL = auto()
    SEND = auto()
    CHECK = auto()
    READ_BACK = auto()
    CONFIRM = auto()
    STORE = auto()
    ATTACH = auto()
    FINISH = auto()
    CALL_OFF = auto()
    DONE = auto()


class Load(Task):
    method: str
    thread_id: str  # for a fork, the parent's until the reply
    asker: int = 0
    request: Request | None = None  # None for a wake of the relay's own
    next: LoadStep = LoadStep.DESCRIBE
    was_live: bool = False
    keeps: bool = False  # the backend will leave the thread as it is
    folder: str = ""
    environment: str = ""  # the digest of the one that it gets
    variables: dict[str, str] = {}  # the recorded part of the one that it had
    recorded: Rights | None = None
    wanted: Rights | None = None
    connection: int = 0
    sent: bool = False
    heard_load: bool = False  # the monitor has been told of it
    reply: bytes = b""  # for the client, whose connection is paused until it has this
    settings: Json = {}  # the latest that the backend has reported


class Survey(Task):
    retire: bool = False
    turns_ended: dict[str, int] = {}  # of the threads whose terminals are being counted


class Doze(Task):
    thread_id: str
    turns_ended: dict[str, int] = {}


class Watch(Task):
    thread_id: str


class QueueCheck(Task):
    thread_id: str
    turns_ended: int
    additions: int


class OutcomeCheck(Task):
    thread_id: str
    turn_id: str


class JobTurn(Task):
    thread_id: str


class LastThread(Task):
    client: int


class CommandConfig(Task):
    client: int


class Discard(Task):
    thread_id: str


class Interruption(Task):
    thread_id: str
    turn_id: str = ""


class Delivery(Task):
    """A reply that waits, with its connection paused, until the rights that it confirms are on disk."""

    connection: int
    client: int
    reply: bytes


class LeavePool(Task):
    connection: int


class HangUp(Task):
    connection: int


AnyTask = (
    Startup
    | LastThread
    | CommandConfig
    | Load
    | Survey
    | Doze
    | Watch
    | QueueCheck
    | OutcomeCheck
    | JobTurn
    | Discard
    | Interruption
    | Delivery
    | LeavePool
    | HangUp
)


class Greeting(Struct):
    reply: Json | None = None
    names_clients: bool = False
    first_client: Json | None = None  # its name goes to each new backend first, as if none had stopped
    notifications: list[tuple[str, str]] = []  # methods and their params


class Volatile(Struct):
    """What clients have set in the backend's process, and the next one must be told again."""

    settings: dict[str, tuple[str, Json]] = {}
    login: Json | None = None
    logins_in_memory: bool = False  # the backend's config says so
    unrepeatable_login: bool = False
    poll_errors: dict[str, Json] = {}


class Phase(StrEnum):
    """Requests pass only while serving. In any other phase they are held."""

    DOWN = auto()
    STARTING = auto()
    SERVING = auto()
    SURVEYING = auto()  # to see whether the backend can go
    LEAVING = auto()


class State(Struct):
    kind_name: str
    epoch: str = ""  # begins each id in the inbox, so that one from before a restart matches nothing
    policy: Policy = Policy()
    serial: int = 0
    active_at: float = 0.0  # when the backend last had work
    looked_at: float = 0.0  # when an observer last used it
    next_tick: float | None = None
    refusal: str = ""  # why new turns are refused
    turns_completed: int = 0

    clients: dict[int, Client] = {}  # oldest first
    threads: dict[str, Thread] = {}
    connections: dict[int, Connection] = {}
    tasks: dict[int, AnyTask] = {}

    monitor: int = 0  # 0 while there is no backend
    phase: Phase = Phase.DOWN
    started_at: float = 0.0
    unload_seconds: float = UNLOAD_SECONDS
    remote_control: bool = False
    greeting: Greeting = field(default_factory=Greeting)
    volatile: Volatile = field(default_factory=Volatile)

    queue: list[tuple[int, str]] = []  # paced requests that have not left yet, by connection and id
    window: dict[str, float] = {}  # those that have, and when
    retries: list[tuple[float, int, str]] = []

    id_base: int = 0  # added to the ids of this backend's requests
    next_id_base: int = 0
    variables: Variables = Variables()
    environments: dict[str, dict[str, str]] = {}  # by digest
    thread_environments: dict[str, str] = {}  # the latest threads' digests, on the books or not
    lent: dict[str, str] = {}  # variables for the next backend's own process
    lacks_variables: bool = False
    has_old_account: bool = False

    approvals: dict[str, Approval] = {}  # by public id
    settled_approvals: list[str] = []  # the latest, which a connection that lags can bring up again
    approvals_seen: int = 0
    watchers: dict[int, set[str]] = {}  # clients, and the threads whose items each wants
    recent: dict[str, Json] = {}  # how the latest threads looked as they left the books
    backend_state: str = ""
    limit_resets_at: float = 0.0  # by the wall clock

    cut_turns: list[CutTurn] = []
    cut_threads: list[str] = []  # those that clients still take for active
    cut_reason: str = ""
    blanks: list[str] = []  # threads to delete, if they are still blank
    discarded: list[str] = []  # the latest threads whose deletion no client asked for
    trial: str = ""  # the suspect that is being brought back
    trial_until: float = 0.0

    @property
    def kind(self) -> BackendKind:
        return KINDS[self.kind_name]

    def new_number(self) -> int:
        self.serial += 1
        return self.serial
