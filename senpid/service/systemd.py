"""A systemd user service, with a socket unit that holds its addresses while it does not run."""

import math
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from subprocess import CompletedProcess

from senpid.errors import EXIT_CONFIG, EXIT_FAILURE, SenpidError
from senpid.instance.address import Address, TcpAddress, UnixAddress
from senpid.instance.files import make_private_folder
from senpid.service.manager import Job, Manager, ServiceState, run_tool
from senpid.service.places import unit_folder
from senpid.service.variables import FOLDER_VARIABLES

_EXIT_EXEC = 203  # systemd could not run the program
_START_MARGIN_SECONDS = 30
_PLAIN_WORD = re.compile(r"[\w/.,:=+@-]+", re.ASCII)
_PORTABLE_PROGRAM = "/usr/bin/senpid"

_SERVICE = """\
Type=notify
ExecStart={start}
ExecReload={reload}
TimeoutStartSec={start_seconds}
# SIGTERM goes to senpid alone, which gives running turns 60 s.
KillMode=mixed
TimeoutStopSec=100
# A core dump would hold keys.
WatchdogSec=30
WatchdogSignal=SIGKILL
# A crash is retried. A start that failed would only fail again.
Restart=on-failure
RestartPreventExitStatus={permanent}
# The agent's commands run in this unit: one that runs out of memory must not stop it,
# and sandboxing options or a UMask would apply to all of them.
OOMPolicy=continue
SyslogIdentifier=senpid"""


def _literal(text: str) -> str:
    """For a setting that takes specifiers, but no quotes."""
    if not text.isprintable():
        raise SenpidError(f"a systemd unit cannot hold {text!r}", "use a name without control characters")
    return text.replace("%", "%%")


def _word(text: str) -> str:
    if _PLAIN_WORD.fullmatch(text):
        return text
    return '"' + _literal(text).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _command(argv: list[str]) -> str:
    if not _PLAIN_WORD.fullmatch(argv[0]):
        # systemd refuses quotes in a program's path, and expands `$` in only one of its two uses.
        argv = ["/bin/sh", "-c", 'exec "$0" "$@"', *argv]
    return " ".join(_word(word.replace("$", "$$")) for word in argv)


def _held(addresses: Iterable[Address]) -> list[Address]:
    """The addresses that systemd can hold. It cannot pick a free port."""
    return [address for address in addresses if isinstance(address, UnixAddress) or address.port]


def _on_demand(job: Job) -> bool:
    return bool(job.addresses) and len(_held(job.addresses)) == len(job.addresses)


def _this_host_only() -> list[str]:
    """Other hosts may share the home folder, and must keep off this one's socket."""
    with suppress(OSError):
        if machine := Path("/etc/machine-id").read_text().strip():
            return [f"ConditionHost={machine}"]
    return []


def _systemctl(*words: str) -> CompletedProcess[str]:
    environment = dict(os.environ)
    with suppress(OSError, KeyError):
        if os.stat(environment["XDG_RUNTIME_DIR"]).st_uid == os.getuid():
            return run_tool("systemctl", "--user", *words)
    # Under cron, su or sudo, the session's variables are missing or another user's.
    environment.pop("DBUS_SESSION_BUS_ADDRESS", None)
    return run_tool("systemctl", "--user", *words, env=environment | {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}"})


def _must(*words: str) -> None:
    done = _systemctl(*words)
    if done.returncode:
        raise SenpidError(f"`systemctl --user {words[0]}` failed: {done.stderr.strip()}")


class Systemd(Manager):
    kind = "systemd"

    @staticmethod
    def usual_folder() -> Path:
        return unit_folder()

    @property
    def paths(self) -> list[Path]:
        return [self.folder / f"{self.label}.service", self.folder / f"{self.label}.socket"]

    @property
    def _units(self) -> list[str]:
        return [path.name for path in self.paths]

    def render(self, job: Job) -> dict[Path, str]:
        service, socket = self.paths
        files = {service: self._service_lines(job)}
        if job.python:
            files[socket] = self._socket_lines(job)
        return {path: "\n".join(lines) + "\n" for path, lines in files.items()}

    def _head(self, what: str, job: Job) -> list[str]:
        unit = ["[Unit]", f"Description=senpid {what} ({self.instance.name})"]
        return [f"# {self.signature}", *unit, *_this_host_only()] if job.python else unit

    def _service_lines(self, job: Job) -> list[str]:
        lines = self._head("app-server daemon", job)
        name, socket = self.instance.name, self._units[1]
        if job.python:
            lines += [f"Requires={socket}", f"After={socket}"]
            start, cli = self.launcher(job.python), [job.python, "-P", "-m", "senpid_cli"]
        else:
            start, cli = [_PORTABLE_PROGRAM, "service", "run", "-n", name], [_PORTABLE_PROGRAM]
        seconds = job.start_timeout + _START_MARGIN_SECONDS
        settings = _SERVICE.format(
            start=_command(start),
            reload=_command([*cli, "reload", "-n", name]),
            start_seconds="infinity" if math.isinf(seconds) else math.ceil(seconds),
            permanent=f"{EXIT_FAILURE} {EXIT_CONFIG} {_EXIT_EXEC}",
        )
        # Every start counts towards the limit, those by a connection too.
        lines += ["StartLimitIntervalSec=30", "StartLimitBurst=40", "", "[Service]", settings]
        lines += [f"Environment={_word(f'{key}={value}')}" for key, value in job.environment.items()]
        if job.python and (unset := [key for key in FOLDER_VARIABLES if key not in job.environment]):
            lines.append(f"UnsetEnvironment={' '.join(unset)}")
        lines += ["", "[Install]"]
        if job.python:
            lines.append(f"Also={socket}")
        return lines if _on_demand(job) else [*lines, "WantedBy=default.target"]

    def _socket_lines(self, job: Job) -> list[str]:
        lines = [*self._head("sockets", job), "", "[Socket]"]
        held = _held(job.addresses)
        lines += [f"ListenStream={_literal(address.url.partition('://')[2])}" for address in held]
        if any(isinstance(address, TcpAddress) for address in held):
            lines += ["FreeBind=yes", "BindIPv6Only=ipv6-only"]  # the address may come up after login
        lines += ["SocketMode=0600", "DirectoryMode=0700", "RemoveOnStop=yes"]
        return [*lines, "", "[Install]", "WantedBy=sockets.target"]

    @property
    def _links(self) -> list[Path]:
        service, socket = self._units
        return [self.folder / "default.target.wants" / service, self.folder / "sockets.target.wants" / socket]

    def is_enabled(self) -> bool:
        if any(link.exists() for link in self._links):
            return True
        return self.paths[1].exists() and _systemctl("is-enabled", self._units[1]).stdout.strip() == "enabled"

    def require(self) -> None:
        done = _systemctl("show", "--property=Version")
        if done.returncode:
            raise SenpidError(
                f"your systemd user manager cannot be reached: {done.stderr.strip()}",
                "log in as this user, or run `loginctl enable-linger`; without systemd, use no service",
            )

    def enable(self) -> None:
        _systemctl("disable", "--no-reload", *self._units)  # the links of an earlier [Install] section
        # By path: if the manager's XDG_CONFIG_HOME is not the shell's, this links the files into its folder.
        _must("enable", *map(str, reversed(self.paths)))

    def keep_attached(self, python: str | None) -> None:
        drop_in = self.folder / f"{self._units[1]}.d" / "attach.conf"
        if python:
            command = _command([python, "-P", "-m", "senpid.service.attachment", self.instance.name])
            places = [f"{key}={os.environ[key]}" for key in FOLDER_VARIABLES if os.environ.get(key)]
            lines = ["[Socket]", *(f"Environment={_word(place)}" for place in places), f"ExecStartPost=-{command}"]
            text = "\n".join(lines) + "\n"
            if drop_in.exists() and drop_in.read_text() == text:
                return
            drop_in.parent.mkdir(exist_ok=True)
            drop_in.write_text(text)
        elif drop_in.exists():
            drop_in.unlink()
            with suppress(OSError):
                drop_in.parent.rmdir()
        else:
            return
        _systemctl("daemon-reload")

    def remove(self) -> None:
        self.keep_attached(None)
        _systemctl("disable", "--no-reload", *self._units)
        self.delete_files()
        for link in self._links:
            link.unlink(missing_ok=True)
            with suppress(OSError):
                link.parent.rmdir()
        _systemctl("daemon-reload")
        _systemctl("reset-failed", *self._units)

    def start(self, job: Job) -> None:
        service, socket = self._units
        if job.addresses and not self.state().listening:
            from senpid.transport.sockets import bind

            _must("stop", socket)
            make_private_folder(self.instance.socket_folder)
            for address in _held(job.addresses):
                bind(address).close()  # systemd would replace a live socket, and hide why a port failed
        _systemctl("reset-failed", *self._units)
        done = _systemctl("start", service)
        if done.returncode:
            cause = self.state().failure or done.stderr.strip()
            raise SenpidError(cause, f"see {self.instance.command('logs')} and `journalctl --user -u {service}`")

    def stop(self) -> None:
        if running := [unit for unit, facts in self._facts().items() if facts["ActiveState"] != "inactive"]:
            _must("stop", *running)
            _systemctl("reset-failed", *running)

    def state(self) -> ServiceState:
        facts = self._facts()
        if not facts:
            return ServiceState()
        service, socket = (facts[unit] for unit in self._units)
        failure = None
        if service["ActiveState"] == "failed":
            said = service["Result"] == "exit-code" and service["StatusText"]
            failure = said or f"{self._units[0]} failed: {service['Result']}, status {service['ExecMainStatus']}"
        elif socket["ActiveState"] == "failed":
            failure = f"{self._units[1]} failed: {socket['Result']}"
        listening = socket["ActiveState"] == "active" and self._socket_is_ours()
        return ServiceState(listening, service["ActiveState"] == "activating", failure)

    def _socket_is_ours(self) -> bool:
        with suppress(OSError):
            return self.instance.socket_folder.lstat().st_uid == os.getuid() and self.instance.socket.is_socket()
        return False

    def _facts(self) -> dict[str, dict[str, str]]:
        """Each unit's properties; nothing if the manager is not running."""
        done = _systemctl("show", "--property=ActiveState,Result,StatusText,ExecMainStatus", *self._units)
        blocks = [] if done.returncode else done.stdout.split("\n\n")
        return {unit: _assignments(block) for unit, block in zip(self._units, blocks, strict=False)}

    def environment(self) -> dict[str, str]:
        return _assignments(_systemctl("show-environment").stdout)

    def caveat(self) -> SenpidError | None:
        if run_tool("loginctl", "show-user", str(os.getuid()), "--property=Linger").stdout.strip() == "Linger=yes":
            return None
        return SenpidError(
            "lingering is off, so the service stops at your last logout and does not start at boot",
            "to keep it, run `loginctl enable-linger`",
        )


def _assignments(text: str) -> dict[str, str]:
    return {name: value for name, _, value in (line.partition("=") for line in text.split("\n")) if name}
