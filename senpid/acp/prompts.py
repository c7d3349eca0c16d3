"""A user's message as the blocks of a prompt."""

import os
from collections.abc import Sequence
from pathlib import Path

from senpid.agent.host import TurnFailure
from senpid.agent.images import data_url
from senpid.agent.items import ImageInput, Input, LocalImageInput, TextInput
from senpid.agent.sandbox.paths import real
from senpid.errors import describe
from senpid.protocol.types import Json


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def blocks_of(inputs: Sequence[Input], cwd: str, takes_images: bool) -> list[Json]:
    """Raises TurnFailure, since an answer without one of the parts could be a wrong one."""
    return [_block(part, cwd, takes_images) for part in inputs]


def command_in(blocks: Sequence[Json]) -> str | None:
    """The name of the slash command that an agent would take these for."""
    text = "".join(block.get("text", "") for block in blocks).lstrip()
    return text.split(maxsplit=1)[0].removeprefix("/") if text.startswith("/") else None


def as_message(blocks: list[Json]) -> list[Json]:
    """opencode drops a prompt that looks like a command it does not have, such as one that starts with a path."""
    return blocks if command_in(blocks) is None else [text_block("The user's message:\n\n"), *blocks]


def _block(part: Input, cwd: str, takes_images: bool) -> Json:
    if isinstance(part, TextInput):
        return text_block(part.text)
    if not isinstance(part, ImageInput | LocalImageInput):
        uri = part.path if "://" in part.path else Path(cwd, part.path).as_uri()
        return {"type": "resource_link", "name": part.name, "uri": uri}
    if not takes_images:
        raise TurnFailure("badRequest", "this agent takes no images", "send the message without it")
    try:
        url = part.url if isinstance(part, ImageInput) else data_url(real(os.path.join(cwd, part.path)))
    except (OSError, ValueError) as error:
        cause = describe(error) if isinstance(error, OSError) else error
        raise TurnFailure("badRequest", f"an image cannot be attached: {cause}") from None
    kind, is_inline, data = url.partition(";base64,")
    if not (is_inline and kind.startswith("data:")):
        raise TurnFailure("badRequest", "ACP takes an image's data, and not its address", "attach it as a file")
    return {"type": "image", "mimeType": kind.removeprefix("data:"), "data": data}
