"""An sshd on loopback, and an `ssh` that knows it as `devbox`. It needs root."""

import contextlib
import os
import shutil
import socket
import subprocess

import psutil
import pytest

from tests.support.waiting import wait_until

_SSHD = "/usr/sbin/sshd"
needs_sshd = pytest.mark.skipif(
    not (os.geteuid() == 0 and os.path.exists(_SSHD) and shutil.which("unshare")), reason="needs root and sshd"
)
_SERVER = """\
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host
AuthorizedKeysFile {folder}/user.pub
AuthenticationMethods publickey
PidFile none
StrictModes no
PermitUserRC no
SetEnv {variables}
"""
_CLIENT = """\
Host devbox
HostName 127.0.0.1
Port {port}
IdentityFile {folder}/user
IdentitiesOnly yes
IdentityAgent none
BatchMode yes
UserKnownHostsFile {folder}/known_hosts
StrictHostKeyChecking accept-new
"""


class Sshd:
    """Logins get the home, PATH and folders of `env`. Put `bin` on the client's PATH."""

    def __init__(self, folder, env):
        self._folder, self.bin = folder, folder / "bin"
        self._variables = " ".join(f'"{name}={env[name]}"' for name in ("HOME", "PATH", "SENPID_HOME", "CODEX_HOME"))

    def __enter__(self):
        folder = self._folder
        self.bin.mkdir(parents=True)
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            facts = {"port": probe.getsockname()[1], "folder": folder, "variables": self._variables}
        (folder / "server").write_text(_SERVER.format(**facts))
        (folder / "client").write_text(_CLIENT.format(**facts))
        (self.bin / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/client "$@"\n')
        (self.bin / "ssh").chmod(0o755)
        log = folder / "log"
        log.touch()
        serve = f"mount -t tmpfs -o mode=755 tmpfs /run; mkdir /run/sshd; exec {_SSHD} -D -f {folder}/server -E {log}"
        self._server = psutil.Popen(["unshare", "--mount", "sh", "-ec", serve])
        wait_until(lambda: "Server listening" in log.read_text() or self._server.poll() is not None)
        assert self._server.poll() is None, log.read_text()
        return self

    def __exit__(self, *exc_info):
        """Clients in the background exit as their connections close."""
        for process in [*self._server.children(recursive=True), self._server]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()
        self._server.wait()
