import fcntl
import json
import os
import pty
import select
import subprocess
import sys
import termios

from tests.support import mcp_server
from tests.support.model import call
from tests.support.waiting import DEADLINE

MCP_SERVER = f'[mcp_servers.t]\ncommand = "{sys.executable}"\nargs = ["-I", "{mcp_server.__file__}"]\nrequired = true\n'
ASKING = ("--sandbox", "read-only", "--approval", "on-request")


def configure_more(senpid, text):
    """Add to the backend's config, before the instance starts."""
    config = senpid.folder / "codex" / "config.toml" if senpid.kind == "codex" else senpid.instance.config_file
    config.write_text(config.read_text() + text)


def mcp_call(senpid, tool, **arguments):
    return call(f"mcp__t.{tool}" if senpid.kind == "codex" else f"mcp__t__{tool}", **arguments)


def git(folder, *words):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    return subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True, text=True).stdout


def detach(senpid, *words, **options):
    return senpid.run("ask", "--detach", *words, **options).stdout.strip()


def piped(senpid, text, *words):
    with senpid.spawn(*words, stdin=subprocess.PIPE) as process:
        stdout, stderr = process.communicate(text, timeout=DEADLINE)
    assert process.returncode == 0, stderr
    return stdout


def read_until(stream, text):
    """The lines up to the first that has `text`."""
    lines = []
    for line in stream:
        lines.append(line)
        if text in line:
            return "".join(lines)
    raise AssertionError(f"{text!r} never came:\n{''.join(lines)}")


def events_of(stdout):
    return [json.loads(line) for line in stdout.splitlines()]


class AtTerminal:
    """`with AtTerminal(senpid, *words) as terminal:` runs a command on a pty, and keeps every byte that it prints."""

    def __init__(self, senpid, *words, **options):
        self._ours, theirs = pty.openpty()
        self._raw, self._seen = b"", 0
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs) | options
        self.process = senpid.spawn(
            *words,
            env={"TERM": "xterm", "NO_COLOR": "", "COLUMNS": "100"},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(2, termios.TIOCSCTTY),
            **streams,
        )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.process.__exit__(*details)
        os.close(self._ours)

    @property
    def shown(self):
        return self._raw.decode(errors="replace")

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._ours)[3] & termios.ECHO)

    def _read(self):
        assert select.select([self._ours], [], [], DEADLINE)[0], f"nothing came after:\n{self.shown}"
        try:
            data = os.read(self._ours, 65536)
        except OSError:  # Linux's end of file on a pty
            data = b""
        self._raw += data
        return data

    def expect(self, text):
        """Returns what was printed from the last match up to this one."""
        while (at := self.shown.find(text, self._seen)) < 0:
            assert self._read(), f"{text!r} never showed:\n{self.shown}"
        start, self._seen = self._seen, at + len(text)
        return self.shown[start : self._seen]

    def type(self, text):
        os.write(self._ours, text.encode())

    def finish(self):
        while self._read():
            pass
        return self.process.wait(DEADLINE)
