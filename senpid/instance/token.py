"""The bearer token that guards TCP listeners."""

import os
import re
import shlex
from pathlib import Path

from senpid.errors import ConfigError
from senpid.instance.files import make_private_folder, read_text, write_private
from senpid.instance.flags import AUTH_OFF
from senpid.instance.paths import Instance


def write_new_token(path: Path) -> str:
    token = os.urandom(32).hex()
    write_private(path, f"{token}\n".encode())
    return token


def read_token(path: Path) -> str:
    token = read_text(path, "token file").strip()
    quoted = shlex.quote(str(path))
    if path.stat().st_mode & 0o077:
        raise ConfigError(f"the token file {path} is open to other users", f"run `chmod 600 {quoted}`")
    if not re.fullmatch(r"[!-~]{1,4096}", token):
        fault = "must hold one word of printable ASCII" if token else "is empty"
        raise ConfigError(f"the token file {path} {fault}", f"run `openssl rand -hex 32 > {quoted}`")
    return token


def token_path(instance: Instance, ws_auth: str | None) -> Path | None:
    """The file that a `ws_auth` setting means; None when auth is off."""
    if ws_auth == AUTH_OFF:
        return None
    return instance.token_file if ws_auth is None else Path(ws_auth)


def load_token(instance: Instance, ws_auth: str | None) -> str | None:
    """The token that a `ws_auth` setting means. The instance's own is made on first use."""
    path = token_path(instance, ws_auth)
    if path == instance.token_file and not path.exists():
        make_private_folder(instance.folder)
        return write_new_token(instance.token_file)
    return read_token(path) if path else None
