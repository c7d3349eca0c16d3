"""Noticing `codex login` and `codex logout`. Codex reads its `auth.json` only when it starts."""

import base64
import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from senpid.instance.files import fingerprint


class Account(Struct):
    path: str
    seen: tuple[int, ...] = ()  # the file's fingerprint
    current: str | None = None  # the identity in it
    backends: str | None = None

    @classmethod
    def now_in(cls, codex_home: Path) -> "Account":
        """Call it just before the backend starts."""
        account = cls(str(codex_home / "auth.json"))
        account.accept()
        return account

    def accept(self) -> None:
        """What the file says now is what the backend has."""
        self.seen = fingerprint(self.path)
        self.backends = self.current = self._identity()

    def has_changed(self) -> bool:
        if (now := fingerprint(self.path)) != self.seen and (identity := self._identity()) is not None:
            self.seen, self.current = now, identity
        return self.current != self.backends

    def _identity(self) -> str | None:
        """It stays the same when tokens are refreshed. None while the file is being written."""
        if not os.path.lexists(self.path):
            return ""
        with suppress(OSError, ValueError, AttributeError, RecursionError):
            stored = json.loads(Path(self.path).read_bytes())
            tokens = stored.get("tokens") or {}
            lasting = {key: value for key, value in stored.items() if value and key in ("auth_mode", "OPENAI_API_KEY")}
            others = {key: value for key, value in stored.items() if value and ("key" in key or key.endswith("_token"))}
            who = [lasting, others, tokens.get("account_id"), _subject_of(tokens.get("id_token"))]
            return hashlib.sha256(json.dumps(who, sort_keys=True).encode()).hexdigest()
        return None


def _subject_of(token: object) -> object:
    """Two people can share an account id."""
    with suppress(ValueError, IndexError, AttributeError):
        return json.loads(base64.urlsafe_b64decode(str(token).split(".")[1] + "==")).get("sub")
    return None
