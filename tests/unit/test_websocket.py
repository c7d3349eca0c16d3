"""A link hands the library whole frames only, however the bytes arrive."""

import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st
from websockets.frames import TEXT
from websockets.protocol import CLIENT, SERVER, Protocol

from senpid.transport.link import Peer
from senpid.transport.websocket import WebSocketLink

SIDES = st.sampled_from([(CLIENT, SERVER), (SERVER, CLIENT)])
SIZES = st.sampled_from([0, 1, 125, 126, 65535, 65536, 2**20 + 1])
MESSAGES = st.lists(st.builds(lambda size, letter: b"%c" % letter * size, SIZES, st.integers(97, 122)), max_size=4)


def link_on(side, limit=2**21):
    """With no socket, so what it sends stays in its queue."""
    link, heard = WebSocketLink(Peer("unix"), Protocol(side, max_size=limit), limit), []
    link.on_frame = heard.append
    return link, heard


@settings(max_examples=50, deadline=None)
@given(SIDES, MESSAGES, st.randoms())
def test_messages_arrive_whole_however_they_are_framed_and_cut(sides, messages, random):
    async def exchange():
        (link, heard), (twin, _), library = link_on(sides[0]), link_on(sides[1]), Protocol(sides[1], max_size=None)
        wire = b""
        for message in messages:
            match random.choice(["twin", "whole", "fragments"]):
                case "twin":
                    before = len(twin.save().unsent)
                    twin.send(message)
                    wire += twin.save().unsent[before:]
                case "whole":
                    library.send_text(message)
                case "fragments":
                    library.send_text(message[:1], fin=False)
                    library.send_ping(b"")
                    library.send_continuation(message[1:], fin=True)
            wire += b"".join(library.data_to_send())
            link.send(message)
        while wire:
            cut = random.choice([1, 3, 200, 2**19, 2**22])
            link.receive(wire[:cut])
            wire = wire[cut:]
        assert heard == messages and not link.closed and not link.save().unread
        library.receive_data(link.save().unsent)
        assert [frame.data for frame in library.events_received() if frame.opcode is TEXT] == messages

    asyncio.run(exchange())


def test_what_breaks_the_protocol_closes_the_link():
    async def outcome(side, wire):
        link, heard = link_on(side, limit=200)
        for byte in wire:
            link.receive(bytes([byte]))
        return link.closed, heard

    unmasked, masked, begun, too_long = b"\x81\x01a", b"\x81\x81\0\0\0\0a", b"\x01\x01a", b"\x81\x7f" + b"\x01" * 8
    for side, wire in ((SERVER, unmasked), (CLIENT, masked), (CLIENT, begun + unmasked), (CLIENT, too_long)):
        assert asyncio.run(outcome(side, wire)) == (True, [])
