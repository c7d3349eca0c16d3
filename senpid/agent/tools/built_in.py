"""The tools that every thread starts with, in the order in which the model is offered them."""

from typing import Any

from senpid.agent.tools.background import BACKGROUND
from senpid.agent.tools.base import Tool
from senpid.agent.tools.files import DELETE_FILE, EDIT_FILE, READ_FILE, WRITE_FILE
from senpid.agent.tools.image import VIEW_IMAGE
from senpid.agent.tools.shell import SHELL

BUILT_IN: tuple[Tool[Any], ...] = (SHELL, BACKGROUND, READ_FILE, EDIT_FILE, WRITE_FILE, DELETE_FILE, VIEW_IMAGE)
