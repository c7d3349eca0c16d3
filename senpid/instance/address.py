"""Listen URLs."""

import ipaddress
import os
import re
import socket
from pathlib import Path
from typing import NamedTuple

from senpid.errors import ConfigError
from senpid.instance.paths import MAX_SOCKET_PATH_BYTES

_WS_URL = re.compile(r"ws://(?:\[(?P<v6>[^\]]*)\]|(?P<v4>[^:/]*)):(?P<port>[0-9]{1,5})/?")


class UnixAddress(NamedTuple):
    path: Path

    @property
    def url(self) -> str:
        return f"unix://{self.path}"


class TcpAddress(NamedTuple):
    host: str
    port: int

    @property
    def url(self) -> str:
        return f"ws://[{self.host}]:{self.port}" if ":" in self.host else f"ws://{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.host).is_loopback


Address = UnixAddress | TcpAddress


def parse_address(url: str, default_socket: Path, *, auth_off: bool = False) -> Address:
    """Read `unix://`, `unix:///PATH` or `ws://IP:PORT`."""

    def refuse(reason: str) -> ConfigError:
        return ConfigError(f"cannot listen on {url!r}: {reason}")

    if url.startswith("unix://"):
        path = url.removeprefix("unix://") or str(default_socket)
        if not path.startswith("/") or not path.isprintable():
            raise refuse("give an absolute path, as in unix:///run/app.sock")
        if len(os.fsencode(path)) > MAX_SOCKET_PATH_BYTES:
            raise refuse(f"a socket path may have at most {MAX_SOCKET_PATH_BYTES} bytes")
        return UnixAddress(Path(path))
    parts = _WS_URL.fullmatch(url)
    if not parts or int(parts["port"]) > 65535:
        raise refuse("use ws://IP:PORT, as in ws://127.0.0.1:18800, or unix:///PATH")
    try:
        host = ipaddress.ip_address(parts["v6"] or parts["v4"] or "")
    except ValueError:
        raise refuse("give an IP address such as 127.0.0.1, not a host name") from None
    address = TcpAddress(str(host), int(parts["port"]))
    if auth_off and not address.is_loopback:
        raise refuse("ws-auth may be off on loopback only; use 127.0.0.1, or keep the token")
    return address


def is_served(address: Address) -> bool:
    """Whether some process accepts connections there."""
    try:
        if isinstance(address, TcpAddress):
            socket.create_connection(address, timeout=1).close()
        else:
            with socket.socket(socket.AF_UNIX) as probe:
                probe.settimeout(1)
                probe.connect(os.fspath(address.path))
    except (BlockingIOError, TimeoutError):
        return isinstance(address, UnixAddress)  # a full backlog still has an owner
    except OSError:
        return False
    return True
