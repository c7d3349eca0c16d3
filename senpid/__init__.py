"""An always-there daemon for Codex-compatible app-servers."""

__version__ = "0.1.0"
