"""Spawning a backend so that nothing it starts can outlive it or us."""

import logging
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

from msgspec import Struct

import senpid
from senpid.errors import ConfigError, describe
from senpid.instance.backends import BUILTIN
from senpid.instance.codex_config import codex_home
from senpid.instance.config import SNAPSHOT_VARIABLE, snapshot_of
from senpid.instance.environment import backend_environment
from senpid.instance.files import fingerprint, make_private_folder
from senpid.instance.paths import Instance
from senpid.instance.settings import Settings, launcher
from senpid.instance.text import printable, redact, secrets_in
from senpid.processes import tree
from senpid.supervisor.account import Account

backend_log = logging.getLogger("backend")

_PR_SET_CHILD_SUBREAPER = 36
_MAX_LINE_BYTES = 4096
_TAIL_LINES = 10
_BACKTRACE = re.compile(r"Stack backtrace:|\s+\d+: <unknown>")  # it would push the cause out of the last words
_SURROGATES = re.compile("[\ud800-\udfff]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# A shell costs next to nothing while it waits. Its stdin ends only if the supervisor has died.
_GUARD_SCRIPT = 'read -r session; read -r _; exec "$@" "$session"'
_GUARD = ("/bin/sh", "-c", _GUARD_SCRIPT, "senpid-guard", sys.executable, "-P", "-m", tree.__name__)


def adopt_orphans() -> None:
    """Make the backend's orphans our children, so that none can slip away."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def find_program(instance: Instance, settings: Settings, environment: dict[str, str]) -> str:
    """The backend's program. It may be in a virtualenv that the backend's own PATH leaves out.

    With a bare PATH, as under cron, it is looked for where it last was. That folder is then added to
    `environment`, since Codex from npm needs the `node` beside it.
    """
    name = settings.command[0]
    found = shutil.which(name, path=settings.env.get("PATH")) or shutil.which(name, path=environment.get("PATH"))
    last = os.readlink(instance.last_program_link) if instance.last_program_link.is_symlink() else ""
    is_same_program = os.path.basename(last) == name
    if found is None and is_same_program and (found := shutil.which(last)):
        environment["PATH"] = os.pathsep.join(filter(None, (environment.get("PATH"), os.path.dirname(last))))
    if found is None:
        fault = "is not on PATH" if "/" not in name else "is not executable" if os.path.exists(name) else "is missing"
        hint = "install it, or choose another backend with --backend"
        if "/" not in name:
            fault += f", and no longer at {last}" if is_same_program else ""
            again = f"{instance.command('restart')}, or for a service {instance.command('service install')}"
            hint = f"from a shell in which it works, run {again}; otherwise {hint}"
        raise ConfigError(f"the backend's program {name!r} {fault}", hint)
    return found


def remember_program(instance: Instance, program: str) -> None:
    link = instance.last_program_link
    if not (link.is_symlink() and os.readlink(link) == program):
        link.unlink(missing_ok=True)
        link.symlink_to(program)


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    return f"was killed by {name}"


def as_text(variables: dict[str, str]) -> dict[str, str]:
    """Less those that are not UTF-8, which neither the protocol nor a snapshot can carry."""
    return {name: value for name, value in variables.items() if name and not _SURROGATES.search(name + value)}


def disown(child: "subprocess.Popen[bytes]") -> int:
    """`Children` reaps it, by the pid that this returns. Popen would try to, and take its exit status."""
    child.returncode = 0
    return child.pid


class Guard(Struct):
    """A shell that ends a backend's processes if we die."""

    pid: int | None  # None once it has been reaped
    pipe: int

    @classmethod
    def start(cls, mark: str) -> "Guard":
        reader, writer = os.pipe()
        try:
            shell = subprocess.Popen(
                [*_GUARD, mark],
                stdin=reader,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={name: value for name, value in os.environ.items() if name != tree.MARK_VARIABLE},
                start_new_session=True,
            )
        except OSError:
            os.close(writer)
            raise
        finally:
            os.close(reader)
        return cls(disown(shell), writer)

    def tell(self, session: int) -> None:
        with suppress(OSError):
            os.write(self.pipe, b"%d\n" % session)

    def dismiss(self) -> None:
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
        os.close(self.pipe)


class BackendProcess(Struct, eq=False):
    """One run of the backend, or of its program with other arguments."""

    pid: int
    output: int  # a descriptor
    guard: Guard
    mark: str
    program: str
    environment: dict[str, str]
    configured_environment: dict[str, str]  # before our own additions and removals
    secrets: set[str]
    account: Account | None
    installed_file: str
    fingerprint: tuple[int, ...]  # of that file
    is_logged: bool = True
    exit_code: int | None = None
    tail: list[str] = []
    partial_line: bytes = b""

    @property
    def is_outdated(self) -> bool:
        return self.fingerprint != fingerprint(self.installed_file)

    @property
    def last_words(self) -> str:
        """Its last lines of output, indented to follow a message; empty if it wrote none."""
        return "".join(f"\n  {line}" for line in self.tail)

    def reaped(self, pid: int, exit_code: int) -> None:
        """Take an exit that `Children` collected."""
        if pid == self.pid:
            self.exit_code = exit_code
        elif pid == self.guard.pid:
            self.guard.pid = None

    def renew_guard(self) -> None:
        """The old one names the interpreter of the supervisor that started it, which may be gone."""
        with suppress(OSError):
            old, self.guard = self.guard, Guard.start(self.mark)
            self.guard.tell(self.pid)
            old.dismiss()

    def signal(self, number: int) -> None:
        """Signal its whole group: Codex from npm is a wrapper around the real program."""
        if self.exit_code is None:  # until it is reaped, its pid cannot be reused
            with suppress(OSError):
                os.killpg(self.pid, number)

    def read_output(self) -> bool | None:
        """Log what it has written. True if there was something, False if not yet, None at the end."""
        try:
            data = os.read(self.output, 65536)
        except BlockingIOError:
            return False
        *lines, partial = (self.partial_line + (data or b"\n")).split(b"\n")
        self.partial_line = partial[: 2 * _MAX_LINE_BYTES]
        for line in lines:
            text = redact(line[: 2 * _MAX_LINE_BYTES].decode(errors="replace"), self.secrets)
            if text := printable(_COLOUR.sub("", text)[:_MAX_LINE_BYTES].rstrip()):
                if not _BACKTRACE.fullmatch(text):
                    self.tail = [*self.tail, text][-_TAIL_LINES:]
                if self.is_logged:
                    backend_log.info("%s", text)
        return True if data else None

    def finish(self) -> None:
        """Once its tree has ended: collect its last words, and release what we hold."""
        for _ in range(16):
            if not self.read_output():
                break
        os.close(self.output)
        self.guard.dismiss()


def spawn(
    instance: Instance,
    settings: Settings,
    token: str | None,
    arguments: tuple[str, ...] | None = None,
    lent: dict[str, str] | None = None,
) -> BackendProcess:
    """Start the backend, or its program with other `arguments`. Raises SenpidError or OSError."""
    configured = backend_environment(instance, settings, os.environ)
    environment = {name: value for name, value in configured.items() if not (token and token in value)} | (lent or {})
    account = Account.now_in(codex_home(environment)) if settings.kind.has_config else None
    if settings.kind is BUILTIN or settings.kind.speaks_acp:
        environment[SNAPSHOT_VARIABLE] = snapshot_of(settings.tables)
    mark = environment[tree.MARK_VARIABLE] = tree.new_mark(instance)
    program = find_program(instance, settings, environment)
    installed_file = senpid.__file__ if settings.command == BUILTIN.command else program
    version, is_logged = fingerprint(installed_file), arguments is None
    if arguments is None:
        make_private_folder(instance.backend_socket.parent)
        instance.backend_socket.unlink(missing_ok=True)
        arguments = tuple(word.replace("{socket}", str(instance.backend_socket)) for word in settings.command[1:])
    make_private_folder(instance.work_folder)
    guard = Guard.start(mark)
    try:
        child = subprocess.Popen(
            [*launcher(instance, settings), program, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=instance.work_folder,
            env=environment,
            start_new_session=True,
        )
    except OSError as error:
        guard.dismiss()
        raise ConfigError(f"cannot run the backend {describe(error)}", "check its first line and format") from None
    guard.tell(child.pid)
    assert child.stdout
    with child.stdout:
        output = os.dup(child.stdout.fileno())
    os.set_blocking(output, False)
    environment, configured = as_text(environment), as_text(configured)
    secrets = {*secrets_in(environment), *(lent or {}).values(), token or ""}
    return BackendProcess(
        disown(child),
        output,
        guard,
        mark,
        program,
        environment,
        configured,
        secrets,
        account,
        installed_file,
        version,
        is_logged,
    )
