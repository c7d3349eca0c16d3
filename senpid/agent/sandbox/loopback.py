"""How a thread's commands reach each other's servers, though they have no network.

On Linux the thread has a network namespace of its own, with nothing but a loopback, and each of its
commands starts inside that. macOS has one loopback for all, so there a command may connect only to
the ports on which the thread's background commands listen.
"""

import asyncio
import contextlib
import os
import subprocess
from collections.abc import Callable, Iterable

from senpid.agent.process import group_members

_NAMESPACES = ("user", "net")  # only from the user namespace that owns it can a network be entered


class Loopback:
    def __init__(self, background_groups: Callable[[], Iterable[int]] = tuple) -> None:
        self._background_groups = background_groups
        self._descriptors: dict[str, int] = {}

    async def enter(self, bwrap: str, nsenter: str) -> list[str]:
        """The words that run a command in the namespace. Raises OSError if that cannot be made."""
        if not self._descriptors:
            await self._create(bwrap)
        # Named through /proc, so that the command inherits no descriptor.
        options = [f"--{kind}=/proc/{os.getpid()}/fd/{number}" for kind, number in self._descriptors.items()]
        return [nsenter, *options, "--preserve-credentials", "--"]

    async def _create(self, bwrap: str) -> None:
        """A namespace lasts as long as a descriptor of it, so the process that makes it can leave at once."""
        maker = await asyncio.create_subprocess_exec(
            *(bwrap, "--unshare-user", "--unshare-net", "--ro-bind", "/", "/", "/bin/sh", "-c", "echo $$; read _"),
            cwd="/",
            env={},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        assert maker.stdin and maker.stdout
        try:
            pid = (await maker.stdout.readline()).decode().strip()
            for kind in _NAMESPACES:
                self._descriptors[kind] = os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY)
        except BaseException:
            self.close()
            raise
        finally:
            maker.stdin.close()
            await maker.wait()

    def listening_ports(self) -> list[int]:
        import psutil

        ports = set()
        for member in (each for group in self._background_groups() for each in group_members(group)):
            with contextlib.suppress(psutil.Error):
                connections = member.net_connections("tcp")
                ports |= {each.laddr.port for each in connections if each.status == psutil.CONN_LISTEN}
        return sorted(ports)

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])
