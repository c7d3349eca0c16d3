"""An always-there daemon for Codex-compatible app-servers."""

__version__ = "0.2.0"
