"""Draws docs/top.svg: `python -m tests.jobs.picture [FILE]`.

It is the real `top`, beside two real instances in a private home. Only the model is scripted, and the programs that
the jobs run are stand-ins that take their time.
"""

import asyncio
import os
import re
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from rich.console import Console

from senpid_cli.top.app import PALETTE, Top
from senpid_cli.top.board import Board
from tests.jobs.helpers import ASKING, git
from tests.support.daemon import MODEL_CONFIG, Senpid
from tests.support.model import ScriptedModel, call, steps
from tests.support.pages import ROOT
from tests.support.waiting import until

SIZE = (126, 24)
PROGRAM = f"#!{sys.executable}\nimport time\nheld = b'x' * {{}} * 2**20\ntime.sleep(600)\n"
PROGRAMS = {"pytest": 96, "npm": 210, "cargo": 150}  # with the MiB that each holds
PUSH = call(
    "exec_command",
    cmd="git push origin HEAD:release/2.4",
    sandbox_permissions="require_escalated",
    justification="The tests pass, and pushing the branch needs the network.",
)


def slowly(command):
    """Codex would leave a command in the background after ten seconds."""
    return call("exec_command", cmd=command, yield_time_ms=30_000)


# Each with its instance, folder, title, script and flags.
ENDED = [
    ("default", "web", "Explain the build cache", "say It is keyed by the lock file."),
    ("local", "notes", "Summarise this week's commits", "say Three fixes and one feature."),
    ("default", "api", "Translate the error messages", "fail 400 the prompt is too long"),
    ("default", "api", "Review the open pull request", "say Two comments."),
]
BUSY = [
    ("default", "api", "Cut the 2.4 release", steps("run git status", "run git log", PUSH), *ASKING),
    ("default", "api", "Fix the flaky login test", steps("run git log", slowly("pytest tests/login -x")), "--worktree"),
    ("local", "notes", "Add a changelog", "write CHANGELOG.md # Changelog", *ASKING),
    ("default", "web", "Upgrade to React 19", steps("run ls", "run git status", slowly("npm run build")), "--worktree"),
    ("default", "parser", "Speed up the tokenizer", steps("run ls", slowly("cargo bench lexer"))),
    ("local", "notes", "Draft the migration guide", "hold on"),
]


@contextmanager
def staged(folder, pace=0.0):
    """Two instances with jobs in every state, which start `pace` seconds apart."""
    with ScriptedModel() as model, Senpid(folder) as senpid:
        home = Path(senpid.use("codex", model).env["HOME"])
        senpid.configure(senpid.instance.config_file.read_text() + MODEL_CONFIG.format(port=model.port))
        for name, mebibytes in PROGRAMS.items():
            (program := senpid.codex.with_name(name)).write_text(PROGRAM.format(mebibytes))
            program.chmod(0o755)
        for name, project, title, script, *flags in ENDED + BUSY:
            if not (place := home / "src" / project).exists():
                git(home, "init", "-q", str(place))
                git(place, "commit", "-q", "--allow-empty", "-m", "Begin")
            plain_shell = ("-c", "allow_login_shell=false") if name == "default" else ()  # which keeps PATH
            model.input_tokens = 4000 + 977 * len(title)
            senpid.run("ask", "-n", name, "--detach", "--title", title, *plain_shell, *flags, script, cwd=place)
            time.sleep(pace)
        yield senpid


async def draw(senpid):
    def is_complete():
        shown = board.rows()
        running = [row for row in shown if row.step.startswith("$") and board.feeds[row.instance].memory[row.id]]
        return len(shown) == len(ENDED + BUSY) and len(running) == len(PROGRAMS)

    with mock.patch.dict(os.environ, senpid.env), Board(senpid.instance, alone=False) as board:
        app = Top(board)
        async with app.run_test(size=SIZE) as pilot:
            await until(is_complete)
            app.screen.update()
            await pilot.pause()
            width, height = SIZE
            with open(os.devnull, "w") as nowhere:
                console = Console(width=width, height=height, file=nowhere, force_terminal=True, record=True)
                console.print(app.screen._compositor.render_update(full=True))
    # Without its web font, the picture makes no request of its own.
    return re.sub(r"@font-face \{.*?\}\s*", "", console.export_svg(title="senpid top", theme=PALETTE), flags=re.S)


def main():
    for name in list(os.environ):
        if name.startswith(("XDG_", "SENPID_", "CODEX_", "OPENAI_", "NO_COLOR")) or name.lower().endswith("_proxy"):
            del os.environ[name]
    target = Path(sys.argv[1]) if sys.argv[1:] else ROOT / "docs" / "top.svg"
    with tempfile.TemporaryDirectory(prefix="p", dir="/var/tmp") as folder, staged(Path(folder).resolve(), 4) as senpid:
        target.write_text(asyncio.run(draw(senpid)))
    print(f"Wrote {target}")


if __name__ == "__main__":
    main()
