"""A program in a private tmux, with no network at all."""

import os
import shlex
import shutil
import subprocess

import psutil
import pytest

from tests.support.waiting import wait_until


def can_isolate_network():
    return bool(shutil.which("unshare")) and not subprocess.call(["unshare", "-rn", "true"], stderr=subprocess.DEVNULL)


needs_terminal = pytest.mark.skipif(
    not (shutil.which("tmux") and can_isolate_network()), reason="needs tmux and network namespaces"
)


class Terminal:
    """`with Terminal(folder, argv, cwd=..., env=...) as terminal:`. Unix sockets stay reachable."""

    def __init__(self, folder, argv, *, cwd, env):
        self._socket = str(folder / f"tmux-{id(self):x}")
        self._argv, self._cwd, self._env = argv, cwd, env

    def _tmux(self, *words):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self._socket, *words]
        return subprocess.run(command, env=self._env, capture_output=True, text=True, check=True).stdout

    def __enter__(self):
        isolate = ["unshare", "-n"] if os.geteuid() == 0 else ["unshare", "-cn"]
        # The pane outlives the program, so that its last words can be read.
        script = f"{shlex.join([*isolate, *map(str, self._argv)])}; echo exited $?; exec cat"
        self._tmux("new-session", "-d", "-x", "160", "-y", "60", "-c", str(self._cwd), "sh", "-c", script)
        self._server = psutil.Process(int(self._tmux("display-message", "-p", "#{pid}")))
        return self

    def __exit__(self, *exc_info):
        for process in [*self._server.children(recursive=True), self._server]:
            try:
                process.kill()
            except psutil.NoSuchProcess:
                continue

    def screen(self):
        return self._tmux("capture-pane", "-p", "-J", "-S", "-500")

    def visible(self):
        """Only what is in the window now."""
        return self._tmux("capture-pane", "-p")

    def paste(self, text):
        self._tmux("set-buffer", "--", text, ";", "paste-buffer", "-p")

    def wait_for(self, text, count=1):
        try:
            wait_until(lambda: self.screen().count(text) >= count)
        except AssertionError:
            raise AssertionError(f"{text!r} never showed:\n{self.screen().strip()}") from None

    def press(self, *keys):
        self._tmux("send-keys", *keys)

    def submit(self, text):
        """Paste a line and press Enter. Typed this fast, Codex would take Enter for part of a paste."""
        typed = text.removeprefix("!")  # which Codex shows as the prompt
        shown = self.screen().count(typed)
        self.paste(text)
        self.wait_for(typed, shown + 1)
        self.press("Enter")
