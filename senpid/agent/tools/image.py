"""The tool by which the model looks at an image."""

import asyncio
import os
from pathlib import Path

from msgspec import Struct

from senpid.agent.history import UserEntry
from senpid.agent.images import data_url
from senpid.agent.items import ImageView
from senpid.agent.sandbox import files
from senpid.agent.tools.base import Tool, ToolContext, parameter, spec


class _Arguments(Struct):
    path: str


async def _run(context: ToolContext, arguments: _Arguments) -> str:
    path = Path(context.settings.cwd, os.path.expanduser(arguments.path))
    url = await asyncio.to_thread(data_url, files.readable(path, context.access()))
    item = ImageView(str(path))
    context.host.item_started(item)
    context.host.item_completed(item)
    # Chat Completions takes images from the user only.
    context.attachments.append(UserEntry(f"[the image {path}, from view_image]", (url,)))
    return "The image follows."


VIEW_IMAGE = Tool(
    spec("view_image", "Look at a PNG, JPEG, GIF or WebP file.", {"path": parameter("string")}), _Arguments, _run
)
