"""Every slash command of Codex's terminal UI, against the built-in server, by each way of connecting."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.agent.harness import git, plant
from tests.server.conftest import MCP_SERVER
from tests.support import schema
from tests.support.codex import CODEX, make_codex_home
from tests.support.daemon import Senpid
from tests.support.model import ScriptedModel, call
from tests.support.tap import tap
from tests.support.terminal import Terminal, needs_terminal
from tests.support.waiting import wait_until

ESC, ENTER, DOWN = "Escape", "Enter", "Down"
CLOSE = object()  # Escape, if this release shows the answer in a panel
READY = object()  # the UI ignores Enter while it opens a thread: press it until the line is taken, and see the answer
IDLE = r"(?s)\A(?!.*(esc to interrupt|esc back|esc close|esc cancel|q close)).*Ask Codex to do anything"


def done(text):
    """The turn that showed this has ended. Later releases fold a turn's calls into a line above its answer."""
    return rf"(?s){text}.*Worked for|▸ Worked for[^\n]*\s+(• )?{text}"


def gone(text):
    return rf"(?s)\A(?!.*{text})"


# Each line is typed. Then come patterns to wait for, and tuples of keys to press.
WALK = [
    ["say hello", READY],
    ["!echo $((6 * 7))", "You ran", "└ 42"],
    ["/model", "Select Model", (ENTER,), "Model changed to mock-model"],
    ["/permissions", "4. Read Only", ("4",), r"quit\s+and\s+run\s+`codex\s+resume"],
    ["/diff", r"\+changed", ("q",)],
    ["/review", "Select a review preset", (DOWN, ENTER), done("Code review finished")],
    ["/skills", "Enable/Disable", (DOWN, ENTER), r"\[x\] ship", (ENTER,), r"\[ \] ship", (ESC,), "Disabled 1 skill"],
    ["/mcp", r"t: connected"],
    [call("mcp__t__touch", path="/dev/null"), "Allow the t MCP server", (ENTER,), done("ran: touch")],
    [
        call("edit_file", path="a", old_text="x", new_text="y"),
        "└ old_text is not in the file|▸ Worked",
        done("ran: Error"),
    ],
    ["run sleep 600 &", "1 background terminal running", done("ran: .exit code 0")],
    ["/ps", "• sleep 600 &"],
    ["/stop", "Stopping all background terminals", gone("terminal running")],
    ["say mistaken", done("• mistaken"), IDLE, (ESC,), "esc again", (ESC,), "rewind", (ENTER,), "reverted", ("C-u",)],
    ["recall", r"600\s+&\s+Worked"],
    ["/side", "Side from main", "say aside", "• aside", ("C-c",), gone("Side from main")],
    ["/compact", "Context compacted"],
    ["/recap", "Could not generate a recap"],  # the scripted model does not answer in JSON
    ["/init", done("Agent-Specific Instructions")],
    ["/goal", "No goal is currently set"],
    ["/rename a name", "· a name"],
    ["/status", "Token usage", CLOSE],
    ["/pwd", "Current working directory"],
    ["/plan", "Plan mode"],
    ["say <proposed_plan>1. First</proposed_plan>", "Implement this plan", (ENTER,), done("Implement the plan")],
    ["/plan", "Plan mode"],
    ["say <proposed_plan>2. Again</proposed_plan>", "Implement this plan", (DOWN, ENTER), done("Carry out this plan")],
    ["/model", "Select Model", (ENTER,), "Model changed to mock-model"],
    ["/hooks", "runs no hooks", (ESC,)],
    ["/memories", "Enable memories", (ENTER,), r"has\s+no\s+setting"],
    ["/experimental", "No server experiments", (ESC,)],
    ["/import", "importable setup"],
    ["/logout", "Logout failed"],
    ["/feedback", "Feedback uploads are disabled"],
    ["/warnings", "Warnings · 1 of", (ESC,), gone("Warnings · ")],
    ["/approve", "No recent auto-review denials"],
    ["/voice", "Sign in with ChatGPT"],
    ["/ide", "IDE context"],
    ["/presets", "No presets saved", (ESC,), gone("No presets saved")],
    ["/keymap", "All configurable shortcuts", (ESC,)],
    ["/config", "Changes save automatically", (ESC,), gone("Changes save automatically")],
    ["/copy", "Copy whole response", (ESC,)],
    ["/export", "Export conversation", (ESC,)],
    ["/tui", "TUI mode for next launch", (ESC,)],
    ["/title", "Configure Terminal Title", (ESC,)],
    ["/statusline", "Configure Status Line", (ESC,)],
    ["/theme", "Select Syntax Theme", (ESC,)],
    ["/pets", "Pets", (ESC,)],
    ["/daemon", "Daemon", (ESC,)],
    ["/rc", "Remote control", (ESC,)],
    ["/subagents", "Select an agent to watch", (ESC,)],
    ["/agents", "(?i)command center", (ESC,), gone("(?i:command center)")],
    ["/mention", "Mentions", ("n",), "notes.txt", ("C-u",)],
    ["/resume", "Resume a previous session", "a name", (ESC,)],
    ["/fork", "Fork created"],
    ["say forked", READY],
    ["/cd .", "not supported for remote"],
    ["say moved", READY],
    ["/worktree"],
    ["/new", gone("moved")],
    ["say again", READY],
    ["/clear", gone("again")],
    ["say last", READY],
    ["/archive", "Archive this session", (ESC,)],
    ["/delete", "Delete this session", (ESC,)],
    ["/raw", "Raw output mode on"],
    ["/vim", "Vim mode enabled", ("i",)],
]
# These differ where the UI shares a machine with its server.
WHEN_ATTACHED = [
    ["/feedback", "How was this", (ESC,)],
    ["/cd .", "Working directory changed"],
    ["/worktree", "Continue current conversation", (ESC,)],
    ["/fork", "Where should the forked", (ENTER,), "Fork created"],
    ["/new", "Where should the new", (ENTER,), gone("moved")],
]


class Walker:
    def __init__(self, ui):
        self.ui = ui

    def see(self, pattern):
        try:
            wait_until(lambda: re.search(pattern, self.ui.visible()))
        except AssertionError:
            shown = [" ".join(line.split()) for line in self.ui.visible().splitlines() if line.strip()]
            raise AssertionError("\n".join([f"{pattern!r} never showed:", *shown])) from None

    def enter(self, line):
        self.ui.paste(line)
        self.see(rf"[\u203a!] {re.escape(line.removeprefix('!'))}")
        self.ui.press(ENTER)

    def play(self, line, *steps):
        self.see(IDLE)
        assert "Failed to update" not in self.ui.visible()
        self.enter(line)
        for step in steps:
            if step is CLOSE:
                self.ui.press(ESC if "esc close" in self.ui.visible() else "C-u")
            elif step is READY:
                wait_until(lambda: "Ask Codex to do anything" in self.ui.visible() or self.ui.press(ENTER))
                self.see(done(line.replace("say", "•")))
            elif isinstance(step, tuple):
                self.ui.press(*step)
            elif step.startswith("say "):
                self.enter(step)
            else:
                self.see(step)

    def trust_the_folder(self):
        """The UI drops keys that come just as it asks, so first see it react to one."""
        self.see("Trust and continue")
        wait_until(lambda: "\u203a 2." in self.ui.visible() or self.ui.press(DOWN))
        self.ui.press("1", ENTER)

    def slash_commands(self):
        """All that the menu lists, by moving down until it comes round again."""
        self.ui.paste("/")
        names = []
        while (name := wait_until(lambda: (now := self._selected()) not in names[-1:] and now)) not in names:
            names.append(name)
            self.ui.press(DOWN)
        self.ui.press("C-u")
        return set(names)

    def _selected(self):
        found = re.search(r"\u203a (/[a-z-]+)  +\w", self.ui.visible())
        return found and found[1]


def walk(folder, route):
    with ScriptedModel() as model, Senpid(folder) as senpid, contextlib.ExitStack() as stack:
        senpid.use("builtin", model)
        senpid.configure(senpid.instance.config_file.read_text() + MCP_SERVER)
        senpid.env |= make_codex_home(folder / "codex", model.port) | {"TERM": "xterm-256color"}
        config = folder / "codex/config.toml"
        config.write_text(config.read_text().replace("mock-model", "codexs-own-model"))
        project = senpid.project
        plant(project / ".claude/skills/ship/SKILL.md", "---\ndescription: Ship it\n---\n")
        git(project, "init")
        git(project, "add", plant(project / "a", "first\n"), plant(project / "notes.txt", ""))
        git(project, "commit", "-m", "first")
        plant(project / "a", "changed\n")

        recordings, argv, lines = [], [CODEX], {line: steps for line, *steps in WHEN_ATTACHED}
        senpid.start()
        if route == "attach":
            senpid.run("attach")
        elif route == "--remote":
            argv, lines = [CODEX, "--remote", senpid.url], {}
        else:
            recordings = stack.enter_context(tap(folder / "tap.sock", senpid.url))
            argv, lines = [CODEX, "--remote", f"unix://{folder}/tap.sock", "-C", project], {}

        with Terminal(folder, argv, cwd=project, env=senpid.env) as terminal:
            ui = Walker(terminal)
            if route != "--remote":
                ui.trust_the_folder()
            ui.see("mock-model")
            offered = ui.slash_commands()
            for line, *steps in WALK:
                if line in offered or line not in ("/worktree", "/voice"):  # only some set-ups have these
                    ui.play(line, *lines.get(line, steps))
            ui.play("/exit", "exited 0")

        assert len(offered) > 40 and offered <= {line.split()[0] for line, *_ in WALK} | {"/exit"}
        assert {(body["model"], body.get("reasoning")) for body in model.requests} == {("mock-model", None)}
        for recording in recordings:
            schema.check_peer(recording)
        return sum(len(recording.frames) for recording in recordings)


@needs_terminal
@pytest.mark.timeout(300)
def test_every_slash_command_works_or_says_why_not(scratch):
    routes = ("attach", "--remote", "--remote -C")
    folders = [plant(scratch / f"{number}/home/.keep", "").parent.parent for number in range(len(routes))]
    with ThreadPoolExecutor() as pool:  # each spends most of its time waiting for the screen
        walks = [pool.submit(walk, folder, route) for folder, route in zip(folders, routes, strict=True)]
    failures = [f"{route}: {each.exception()!r}" for route, each in zip(routes, walks, strict=True) if each.exception()]
    assert not failures, "\n".join(failures).replace("\\n", "\n")
    assert walks[-1].result() > 200  # frames that were checked against the schema
