"""A host that records what it is told, and a thread to run scripts in."""

import asyncio
import copy
import subprocess
import sys

import psutil
import pytest

from senpid.agent.conversation import Conversation
from senpid.agent.history import ToolEntry
from senpid.agent.items import TextInput
from senpid.agent.session import Session
from senpid.instance.agent_config import McpServerConfig
from tests.support import mcp_server
from tests.support.waiting import wait_until

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="a claim about Linux")


class Recorder:
    def __init__(self):
        self.open = {}
        self.items = []
        self.deltas = []
        self.history = []
        self.diffs = []
        self.usage = []
        self.retries = []
        self.warnings = []
        self.steering = []
        self.cuts = 0
        self.goal = None
        self.goal_status = None
        self.decisions = []  # with none left, an approval waits for ever
        self.asked = []
        self.background = set()
        self.typed = []

    def item_started(self, item):
        self.open[item.id] = item

    def item_completed(self, item):
        del self.open[item.id]
        self.items.append(copy.deepcopy(item))

    def item_backgrounded(self, item):
        self.background.add(item.id)

    def input_typed(self, item, text):
        self.typed.append(text)

    def message_delta(self, item, text):
        assert item.id in self.open
        self.deltas.append(text)

    output_delta = message_delta

    def reasoning_delta(self, item, part, index, text):
        self.message_delta(item, (part, index, text))

    def diff_updated(self, diff):
        self.diffs.append(diff)

    def tokens_used(self, usage):
        self.usage.append(usage)

    def retrying(self, failure, attempt, attempts):
        self.retries.append(failure)

    def warning(self, message):
        self.warnings.append(message)

    def history_appended(self, entries):
        self.history += entries

    def history_replaced(self, entries):
        self.history = list(entries)

    def context_compacted(self, tokens):
        self.context_tokens = tokens

    def answer_cut(self):
        self.cuts += 1

    def take_steering(self):
        taken, self.steering = self.steering, []
        return [[TextInput(text)] for text in taken]

    def active_goal(self):
        return self.goal

    def goal_ended(self, status):
        self.goal, self.goal_status = None, status

    async def approve(self, item, reason):
        assert item.id in self.open
        self.asked.append((item, reason))
        return self.decisions.pop(0) if self.decisions else await asyncio.Future()


class Thread(Recorder):
    def __init__(self, agent, settings, history=()):
        super().__init__()
        self.agent = agent
        self.session = Session(agent, settings)
        self.conversation = Conversation(self.session, history)

    async def turn(self, *inputs, **options):
        """Run a turn, and return the text of its last item."""
        parts = [TextInput(part) if isinstance(part, str) else part for part in inputs]
        try:
            await self.conversation.run_turn(self, parts, **options)
        finally:
            assert self.open.keys() <= self.background
        return getattr(self.items[-1], "text", None) if self.items else None

    def start(self, script):
        return asyncio.create_task(self.turn(script))

    async def tool(self, script):
        """Run a turn, and return what its last tool told the model."""
        await self.turn(script)
        return self.results[-1]

    @property
    def results(self):
        return [entry.output for entry in self.history if isinstance(entry, ToolEntry)]

    def of(self, kind):
        return [item for item in self.items if isinstance(item, kind)]


async def works(thread, command):
    """Whether the command succeeds. A sandbox that did not even start fails the test."""
    output = await thread.tool(f"run echo started; {command}")
    assert output.startswith("started\n"), output
    return thread.items[-2].exit_code == 0


def plant(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def stdio(*arguments, required=True, **fields):
    """The config of the test MCP server."""
    return McpServerConfig(sys.executable, ("-I", mcp_server.__file__, *arguments), required=required, **fields)


async def interrupt(task):
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


async def interrupt_in_the_start(turn, script, has_begun):
    """As on a busy machine: the command gets going before the event loop has heard that it was started.

    A process with `script` among its arguments must stay until the interrupt.
    """
    while not (running(script) or turn.done()):
        await asyncio.sleep(0)
    wait_until(has_begun)
    await interrupt(turn)


def git(folder, *arguments, **options):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    done = subprocess.run(["git", *identity, *arguments], cwd=folder, capture_output=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def running(word):
    """Live processes that have this word among their arguments."""
    return [each for each in psutil.process_iter(["cmdline"]) if word in (each.info["cmdline"] or ())]
