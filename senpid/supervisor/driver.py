"""The relay's I/O: sockets, its timer and the disk become events, and its actions are carried out.

An action can cause a further event at once. That event waits in a queue until the earlier actions are done,
so actions always happen in the order in which the relay gave them.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from msgspec.structs import replace

from senpid.instance.paths import Instance
from senpid.protocol.envelope import Frame
from senpid.relay import actions, events
from senpid.relay.actions import Action, Done, Send
from senpid.relay.relay import Relay
from senpid.relay.state import Peer
from senpid.supervisor import peers, rollouts
from senpid.supervisor.rights_store import RightsFolder, UnreadableRights
from senpid.transport.link import Link, SavedLink
from senpid.transport.listeners import Listeners
from senpid.transport.signals import block_signals
from senpid.transport.websocket import DialledLink

log = logging.getLogger(__name__)


class Driver:
    """`on_news` gets the actions that are about the backend's process, `Publish` and `Changed`."""

    def __init__(self, instance: Instance, relay: Relay, on_news: Callable[[Action], object]) -> None:
        self.relay = relay
        self.frames_heard = 0  # from the backend
        self._instance, self._on_news = instance, on_news
        self._loop = asyncio.get_running_loop()
        self._links: dict[int, Link] = {}
        self.last_number = 0  # of a link or a command
        self._events: deque[events.Event] = deque()
        self._commands: dict[int, asyncio.Future[Done]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at: float | None = None
        self._records = RightsFolder(instance.rights_folder)
        self._disk = ThreadPoolExecutor(1, "records", block_signals)  # one, so that a read follows the writes before it
        self._disk_jobs: deque[Future[events.Event | None]] = deque()

    def admit(self, link: Link) -> None:
        self._add(number := self._new_number(), link)
        self.tell(events.Connected(number, Peer(link.peer.kind, link.peer.pid, link.peer.address)))

    def save_links(self, listeners: Listeners) -> list[SavedLink]:
        """With those that the relay does not know yet, or any more."""
        numbers = dict.fromkeys(listeners.links, 0) | {link: number for number, link in self._links.items()}
        return [replace(link.save(), number=number) for link, number in numbers.items()]

    def resume(self, links: list[SavedLink], listeners: Listeners) -> None:
        for saved in links:
            link = DialledLink(self._instance.backend_socket, saved) if saved.number < 0 else listeners.resume(saved)
            if saved.number:
                self._add(saved.number, link)
            if saved.closed:
                link.close()
        self._set_timer()

    def finish_disk_work(self) -> None:
        """Block until no event is on its way from the disk."""
        while self._disk_jobs:
            self._disk_jobs[0].result()
            self._collect()

    def _new_number(self) -> int:
        self.last_number += 1
        return self.last_number

    def tell(self, event: events.Event) -> None:
        queue = self._events
        queue.append(event)
        if len(queue) > 1:
            return
        try:
            while queue:
                for action in self.relay.handle(queue[0], self._loop.time(), time.time()):
                    if type(action) is not Send:
                        self._carry_out(action)
                    elif link := self._links.get(action.link):
                        link.send(action.frame)
                queue.popleft()
        finally:
            queue.clear()
            if self.relay.next_tick != self._timer_at:
                self._set_timer()

    async def command(self, make: Callable[[int], events.Command]) -> Done:
        """Cancelling this does not cancel the command."""
        number = self._new_number()
        outcome: asyncio.Future[Done] = self._loop.create_future()
        self._commands[number] = outcome
        self.tell(make(number))
        return await asyncio.shield(outcome)

    def close(self) -> None:
        """Returns once every record is on disk."""
        if self._timer:
            self._timer.cancel()
        self._disk.shutdown()

    def _add(self, number: int, link: Link) -> None:
        def closed() -> None:
            del self._links[number]
            self.tell(events.Closed(number))

        self._links[number] = link
        link.on_frame, link.on_close = partial(self._received, number), closed

    def _received(self, number: int, frame: Frame) -> None:
        self.frames_heard += number < 0
        self.tell(events.Received(number, frame))

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_at = moment = self.relay.next_tick
        self._timer = None if moment is None else self._loop.call_at(moment, self._tick)

    def _tick(self) -> None:
        self._timer = self._timer_at = None
        self.tell(events.Tick())

    def _carry_out(self, action: Action) -> None:
        match action:
            case actions.Changed():
                self._on_news(action)
            case actions.Dial(number):
                self._add(number, DialledLink(self._instance.backend_socket))
            case actions.Close(number, code, reason):
                if link := self._links.get(number):
                    link.close(code, reason)
            case actions.Inspect(rollout=""):
                self.tell(_inspect(action))
            case actions.Inspect():
                self._on_disk(partial(_inspect, action))
            case actions.ReadRights():
                self._on_disk(partial(self._read_rights, action))
            case actions.SaveRights():
                self._on_disk(partial(self._save_rights, action))
            case actions.DeleteRights(thread_id):
                self._on_disk(partial(self._records.delete, thread_id))
            case actions.Done(number):
                if outcome := self._commands.pop(number, None):  # else it was given before a reexec
                    outcome.set_result(action)
            case actions.Log(problem):
                log.warning("%s", problem)
            case _:
                self._on_news(action)

    def _on_disk(self, job: Callable[[], events.Event | None]) -> None:
        self._disk_jobs.append(future := self._disk.submit(job))
        future.add_done_callback(lambda _: self._loop.call_soon_threadsafe(self._collect))

    def _collect(self) -> None:
        while self._disk_jobs and self._disk_jobs[0].done():
            if event := self._disk_jobs.popleft().result():
                self.tell(event)

    def _read_rights(self, read: actions.ReadRights) -> events.Event:
        try:
            return events.RightsRead(read.task, self._records.load(read.thread_id, read.rollout, read.known))
        except UnreadableRights as error:
            return events.RightsRead(read.task, None, str(error))

    def _save_rights(self, save: actions.SaveRights) -> events.Event | None:
        self._records.save(save.thread_id, save.rights, save.rollout)
        return events.RightsSaved(save.task) if save.task else None


def _inspect(asked: actions.Inspect) -> events.Inspected:
    process = peers.describe(asked.pid, with_environment=asked.with_environment) if asked.pid else None
    return events.Inspected(asked.client, process, rollouts.thread_id_in(asked.rollout) if asked.rollout else "")
