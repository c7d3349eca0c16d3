"""A thread's queued messages. All but `start` work on a thread that is not loaded, and do not load it."""

from msgspec.structs import replace

from senpid.protocol.types import Json
from senpid.server import params
from senpid.server.connection import Call
from senpid.server.errors import not_stored, refusal
from senpid.server.ids import new_id
from senpid.server.input_queue import MAX_QUEUED, Queue, Submission
from senpid.server.loaded import Threads
from senpid.server.methods.paging import page
from senpid.server.store import threads
from senpid.server.store.database import Database


class QueueMethods:
    def __init__(self, threads: Threads, database: Database) -> None:
        self._threads, self._database = threads, database

    def list_all(self, call: Call, request: params.PageOfThread) -> Json:
        return page(self._queue(request.thread_id).submissions, request)

    def add(self, call: Call, request: params.QueueAdd) -> Json:
        queue = self._queue(request.thread_id)
        if len(queue.submissions) >= MAX_QUEUED:
            raise refusal(f"{MAX_QUEUED} messages are queued already; wait, or delete one")
        added = Submission(new_id(), request.input, request.client_user_message_id)
        self._save(call, request.thread_id, replace(queue, submissions=(*queue.submissions, added)))
        return {"queuedSubmission": added}

    def update(self, call: Call, request: params.QueueUpdate) -> Json:
        queue = self._queue(request.thread_id)
        changed = replace(_find(queue, request.queued_submission_id), input=request.input)
        submissions = tuple(changed if each.id == changed.id else each for each in queue.submissions)
        self._save(call, request.thread_id, replace(queue, submissions=submissions))
        return {"queuedSubmission": changed}

    def delete(self, call: Call, request: params.QueueDelete) -> Json:
        queue = self._queue(request.thread_id)
        shorter = queue.without(request.queued_submission_id)
        if shorter != queue:
            self._save(call, request.thread_id, shorter)
        return {"deleted": shorter != queue}

    def reorder(self, call: Call, request: params.QueueReorder) -> Json:
        queue, order = self._queue(request.thread_id), request.queued_submission_ids
        if sorted(order) != sorted(each.id for each in queue.submissions):
            raise refusal("queue reorder must include every queued submission exactly once")
        self._save(call, request.thread_id, replace(queue, submissions=tuple(_find(queue, name) for name in order)))
        return {}

    def start(self, call: Call, request: params.QueueStart) -> Json:
        thread = self._threads.get(request.thread_id)
        if thread.turn:
            raise refusal("thread already has an active or pending turn")
        if not thread.queue.submissions:
            raise refusal("queue is empty")
        turn = thread.start_queued(_find(thread.queue, request.queued_submission_id or thread.queue.submissions[0].id))
        call.afterwards(thread.outbox.flush)
        return {"turn": turn.as_accepted()}

    def _queue(self, thread_id: str) -> Queue:
        if thread := self._threads.loaded.get(thread_id):
            return thread.queue
        if (record := self._threads.find(thread_id)) is None:
            raise not_stored(thread_id)
        return self._threads.state(record, "queue", Queue) or Queue()

    def _save(self, call: Call, thread_id: str, queue: Queue) -> None:
        if thread := self._threads.loaded.get(thread_id):
            thread.outbox.commit(threads.save_state(thread.record.key, "queue", queue))
            thread.queue = queue
            thread.tell("thread/queue/changed")
            call.afterwards(thread.go_on if queue.submissions and not queue.paused else thread.outbox.flush)
        else:
            with self._threads.claimed(thread_id) as record:
                self._database.write([threads.save_state(record.key, "queue", queue)])


def _find(queue: Queue, submission_id: str) -> Submission:
    for submission in queue.submissions:
        if submission.id == submission_id:
            return submission
    raise refusal(f"queued submission not found: {submission_id}")
