"""A reply that holds a thread's turns, which can come to hundreds of megabytes."""

from sqlite3 import Connection as Link

from senpid.protocol.envelope import RequestId, encode
from senpid.protocol.types import Json
from senpid.server.store.history import LAST, History


class ThreadReply:
    """The frame is written item by item, so a worker thread can do the bulk of it in short steps.

    That is why `turns` comes first in it: the rest is only known at the moment of sending.
    """

    def __init__(self, request_id: RequestId) -> None:
        self._frame = bytearray(b'{"id":%b,"result":{"thread":{"turns":[' % encode(request_id))
        self._separator = b""

    def add_turns(self, link: Link, reader: History, first: int = 0, last: int = LAST) -> None:
        for turn, items in reader.turns(link, first, last):
            self._frame += self._separator + b'{"items":['
            for number, item in enumerate(items):
                self._frame += b"," if number else b""
                self._frame += encode(item)
            del turn["items"]
            self._frame += b"]," + encode(turn | {"itemsView": "full"})[1:]
            self._separator = b","

    def finish(self, thread: Json, others: Json) -> bytearray:
        """`others` are the members of the result beside `thread`."""
        self._frame += b"]," + encode({name: value for name, value in thread.items() if name != "turns"})[1:]
        self._frame += b"," + encode(others)[1:] + b"}" if others else b"}}"
        return self._frame
