"""The thread store: one SQLite file that several server processes can share."""
