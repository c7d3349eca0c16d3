"""The tool by which the model looks at an image."""

import asyncio
import os
from pathlib import Path

from msgspec import Struct

from senpid.agent.images import data_url
from senpid.agent.items import ImageView
from senpid.agent.sandbox import files
from senpid.agent.tools.base import PATH, Tool, ToolContext, spec


class _Arguments(Struct):
    path: str


async def _run(context: ToolContext, arguments: _Arguments) -> str:
    path = Path(context.settings.cwd, os.path.expanduser(arguments.path))
    with context.finding(arguments.path):
        url = await asyncio.to_thread(data_url, files.readable(path, context.access()))
    item = ImageView(str(path))
    context.host.item_started(item)
    context.host.item_completed(item)
    context.attach_images(f"{path}, from view_image", [url])
    return "The image follows."


VIEW_IMAGE = Tool(spec("view_image", "Look at a PNG, JPEG, GIF or WebP file.", {"path": PATH}), _Arguments, _run)
