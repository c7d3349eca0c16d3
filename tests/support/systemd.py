"""A real `systemd --user`, in a cgroup and a mount namespace of its own. It needs root."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.user import User
from tests.support.waiting import wait_until

_MANAGER = "/lib/systemd/systemd"
_JOIN_CGROUP = 'echo $$ > "$0/cgroup.procs" && exec "$@"'
_BOOT = f"""
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs /run
mount -t tmpfs tmpfs /etc/systemd/user  # keeps the machine's enabled user units out
mount --bind /dev/null /dev/console
mkdir -p /run/systemd/system /run/user
mkdir -m 700 /run/user/0
exec {_MANAGER} --user --log-target=null
"""


def _own_cgroup():
    if not (os.geteuid() == 0 and os.path.exists(_MANAGER) and shutil.which("nsenter")):
        return None
    mount = subprocess.run(["findmnt", "-nft", "cgroup2", "-o", "TARGET"], capture_output=True, text=True).stdout
    group = Path(mount.strip() + Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip())
    can_unshare = not subprocess.call(["unshare", "--mount", "--cgroup", "true"], stderr=subprocess.DEVNULL)
    return group if mount and os.access(group, os.W_OK) and can_unshare else None


def _is_bus(process):
    with contextlib.suppress(OSError):
        return "/dbus.service" in Path(f"/proc/{process.pid}/cgroup").read_text()
    return False


_PARENT = _own_cgroup()
needs_systemd = pytest.mark.skipif(_PARENT is None, reason="needs root, systemd and a writable cgroup2")


class SystemdUser(User):
    """Its commands run beside the manager. Nothing of either is left after the `with` block."""

    def __enter__(self):
        self.units = self.user_home / ".config/systemd/user"
        self.env["XDG_RUNTIME_DIR"] = "/run/user/0"
        self.env.pop("DBUS_SESSION_BUS_ADDRESS", None)
        self._group = Path(tempfile.mkdtemp(prefix="senpid-test.", dir=_PARENT))
        isolate = ["unshare", "--mount", "--cgroup", "setpriv", "--pdeathsig", "TERM"]
        self.manager = subprocess.Popen(
            ["sh", "-c", _JOIN_CGROUP, self._group, *isolate, "sh", "-ec", _BOOT],
            env={name: self.env[name] for name in ("HOME", "XDG_RUNTIME_DIR")} | {"PATH": os.defpath},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.prefix = ["nsenter", f"--target={self.manager.pid}", "--mount", f"--wdns={self.project}"]
        try:
            # Only once it is the manager is its namespace sure to be the new one.
            wait_until(lambda: Path(f"/proc/{self.manager.pid}/comm").read_text() == "systemd\n")
            wait_until(lambda: self.systemctl("is-active", "default.target", check=False) == "active")
        except BaseException:
            self._end_manager()
            raise
        return self

    def __exit__(self, *exc_info):
        try:
            super().__exit__(*exc_info)
        finally:
            self._end_manager()

    def _end_manager(self):
        (self._group / "cgroup.kill").write_text("1")
        self.manager.wait()
        wait_until(lambda: "populated 0" in (self._group / "cgroup.events").read_text())
        for folder, _, _ in os.walk(self._group, topdown=False):
            os.rmdir(folder)

    def processes(self):
        """Apart from the manager and its message bus, which any `systemctl` may cause it to start."""
        return [process for process in super().processes() if process.pid != self.manager.pid and not _is_bus(process)]

    def systemctl(self, *words, check=True):
        argv = [*self.prefix, "systemctl", "--user", *map(str, words)]
        done = subprocess.run(argv, env=self.env, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def unit(self, name, unit="senpid.service"):
        return self.systemctl("show", "--value", f"--property={name}", unit)

    def drop_in(self, text):
        folder = self.units / "senpid.service.d"
        folder.mkdir(parents=True)
        (folder / "test.conf").write_text(text)

    def unit_files(self):
        return sorted(str(path.relative_to(self.units)) for path in self.units.rglob("*") if not path.is_dir())

    def verify(self, *paths):
        argv = [*self.prefix, "systemd-analyze", "--user", "verify", "--recursive-errors=no", *paths]
        # It runs a manager of its own, which must not take over the real one's sockets.
        environment = self.env | {"XDG_RUNTIME_DIR": tempfile.mkdtemp(dir=self.folder)}
        done = subprocess.run(argv, env=environment, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr
