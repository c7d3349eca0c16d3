"""The models and modes that an agent offers.

ACP tells them only to a session. So what the latest session was told is kept in a file, and an agent is started
just to ask only while there is no such file.
"""

import asyncio
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from senpid.acp.crowd import Crowd
from senpid.acp.options import Choice
from senpid.acp.presets import Program
from senpid.acp.session import AgentSession, Place
from senpid.agent.host import TurnFailure
from senpid.errors import describe
from senpid.instance.files import make_private_folder, write_private

log = logging.getLogger(__name__)

DEFAULT = "default"  # the model or effort that the agent's own settings choose


class Offer(Struct):
    command: list[str]
    models: Sequence[Choice] = ()
    efforts: Sequence[Choice] = ()
    modes: Sequence[Choice] = ()
    commands: Sequence[str] = ()
    takes_images: bool = True


class Catalog:
    def __init__(self, program: Program, crowd: Crowd, folder: Path) -> None:
        self._crowd = crowd
        self._program, self._folder, self._file = program, folder, folder / "offer.json"
        self._asking: asyncio.Task[None] | None = None
        self.known: Offer | None = None
        with suppress(OSError, msgspec.DecodeError):
            stored = msgspec.json.decode(self._file.read_bytes(), type=Offer)
            self.known = stored if stored.command == list(program.command) else None

    def learn(self, session: AgentSession) -> None:
        choices = {category: option.choices for category, option in session.options.items()}
        earlier = self.known or Offer([])
        offer = Offer(
            list(self._program.command),
            choices.get("model", []),
            choices.get("thought_level") or list(earlier.efforts),  # only some models have them
            choices.get("mode", []),
            list(earlier.commands) if session.commands is None else session.commands,
            session.takes_images,
        )
        if offer != self.known:
            self.known = offer
            try:
                write_private(self._file, msgspec.json.encode(offer), durable=False)
            except OSError as error:
                log.warning("cannot keep the agent's list of models: %s", describe(error))

    async def offer(self) -> Offer:
        """Empty if the agent cannot say. A client can then still start, and its first turn shows the cause."""
        if self.known is None:
            if self._asking is None or self._asking.done():
                self._asking = asyncio.create_task(self._ask())
            await asyncio.wait([self._asking])
        return self.known or Offer([])

    async def _ask(self) -> None:
        make_private_folder(empty := self._folder / "empty")
        session = AgentSession(self._program, Place(str(empty), os.environ))
        try:
            async with self._crowd.starting():
                await session.start()
                await session.open()
            self.learn(session)
        except TurnFailure as failure:
            log.warning("cannot list the agent's models: %s", failure)
        finally:
            await session.close(delete=True)

    async def close(self) -> None:
        if self._asking:
            self._asking.cancel()
            await asyncio.wait([self._asking])
