"""Noticing `codex login` and `codex logout`. Codex reads its `auth.json` only when it starts."""

import base64
import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from senpid.instance.files import fingerprint


class Account:
    """Make it just before the backend starts."""

    def __init__(self, codex_home: Path) -> None:
        self._path = codex_home / "auth.json"
        self.accept()

    def accept(self) -> None:
        """What the file says now is what the backend has."""
        self._fingerprint = fingerprint(self._path)
        self._backends = self._current = self._identity()

    def has_changed(self) -> bool:
        if (now := fingerprint(self._path)) != self._fingerprint and (identity := self._identity()) is not None:
            self._fingerprint, self._current = now, identity
        return self._current != self._backends

    def _identity(self) -> str | None:
        """It stays the same when tokens are refreshed. None while the file is being written."""
        if not os.path.lexists(self._path):
            return ""
        with suppress(OSError, ValueError, AttributeError, RecursionError):
            stored = json.loads(self._path.read_bytes())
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
